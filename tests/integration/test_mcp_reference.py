"""Against the MCP project's own programs. It needs Node 22.19 or newer, and npm."""

import asyncio
import json
import os
import re
import subprocess
from contextlib import AsyncExitStack, suppress

import aiohttp
import pytest

from agent_core.turn.policy import WIDEST
from tests.conftest import need
from tests.extensions.manual import configure, origin_of, sign_in_link, tool_result
from tests.in_process import start
from tests.simulators.process import Process, bare_env, free_port, listening, miniclaw
from tests.simulators.service import until
from tests.simulators.world import OWNER

PACKAGES = (
    "@modelcontextprotocol/conformance@0.1.16",
    "@modelcontextprotocol/inspector@2.12.0",
    "@modelcontextprotocol/server-everything@2026.8.31",
)
#: Left out: auth/basic-cimd, which needs a public page about the client, and the extensions.
SCENARIOS = """
    initialize tools_call elicitation-sep1034-client-defaults sse-retry
    auth/metadata-default auth/metadata-var1 auth/metadata-var2 auth/metadata-var3
    auth/scope-from-www-authenticate auth/scope-from-scopes-supported
    auth/scope-omitted-when-undefined auth/scope-step-up auth/scope-retry-limit
    auth/token-endpoint-auth-basic auth/token-endpoint-auth-post auth/token-endpoint-auth-none
    auth/pre-registration auth/resource-mismatch
    auth/offline-access-scope auth/offline-access-not-supported
    auth/2025-03-26-oauth-metadata-backcompat auth/2025-03-26-oauth-endpoint-fallback
"""
#: The suite runs this as the client. It hands the server's address to the test, and waits for it.
CLIENT = """
printf '%s\\n%s\\n' "$1" "${MCP_CONFORMANCE_CONTEXT:-null}" > given.part && mv given.part given
until [ -e done ]; do sleep 0.05; done
"""
#: The server would listen on every interface.
LOOPBACK_ONLY = """
const server = require("net").Server.prototype, listen = server.listen;
server.listen = function (port, ...rest) {
  return listen.call(this, port, "127.0.0.1", ...rest.filter((one) => one instanceof Function));
};
"""


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    need("npm")
    version = subprocess.check_output(["node", "--version"], text=True).strip()
    if tuple(map(int, version[1:].split(".")[:2])) < (22, 19):
        pytest.skip(f"Node {version} is older than 22.19")
    folder = tmp_path_factory.mktemp("npm")
    quiet = ["--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline"]
    subprocess.run(["npm", "install", "--prefix", folder, *quiet, *PACKAGES], check=True)
    return folder / "node_modules" / ".bin"


def environment(world, **more):
    return bare_env(world.folder) | {"PATH": os.environ["PATH"]} | more


async def sign_in(world):
    """As far as the server lets it go."""
    with suppress(AssertionError):
        link = await sign_in_link(world, OWNER, "it")
        async with aiohttp.ClientSession() as browser:
            page = await browser.get(link, allow_redirects=False)
        await world.command(OWNER, page.headers["Location"])


async def call_every_tool(world, gateway):
    """As a person would: they sign in when they are told to, and take a form's defaults."""
    for _ in range(3):
        said = json.dumps((await world.ask(OWNER)).body["messages"][-1])
        ctx, _ = await gateway.contexts.of(origin_of(world, OWNER))
        for name, tool in gateway.agent.tools(ctx).items():
            if name.startswith("mcp__"):
                given = dict.fromkeys(tool.spec["input_schema"]["required"], 2)
                said += await skipping_questions(world, tool_result(world, OWNER, name, **given))
        if "/signin it" not in said:
            return
        await sign_in(world)


async def skipping_questions(world, call, *replies):
    calling, replies = asyncio.create_task(call), iter(replies)

    def questions():
        return world.platform.transcript(world.chats[OWNER]).count("Reply with")

    answered = questions()
    while not calling.done():
        if questions() > answered:
            answered += 1
            await world.platform.say(OWNER, next(replies, "skip"))
        await asyncio.sleep(0.02)
    return calling.result()


@pytest.mark.parametrize("scenario", SCENARIOS.split())
async def test_the_conformance_suite_passes_us(world, stack, programs, scenario):
    (world.folder / "client.sh").write_text(CLIENT)
    command = [programs / "conformance", "client", "--command", "sh client.sh"]
    suite = Process([*command, "--scenario", scenario], environment(world), world.folder)
    await stack.enter_async_context(suite)
    await until((given := world.folder / "given").exists, 30, "the suite's server")
    url, context = given.read_text().splitlines()
    entry = {"url": url}
    if "client_id" in (context := json.loads(context) or {}):
        async with aiohttp.ClientSession() as http:
            about = url.replace("/mcp", "/.well-known/oauth-protected-resource/mcp")
            [issuer] = (await (await http.get(about)).json())["authorization_servers"]
        client = {"clientId": context["client_id"], "clientSecret": context["client_secret"]}
        entry["oauth"] = client | {"issuer": issuer}
    configure(world, it=entry)

    async with AsyncExitStack() as running:
        await call_every_tool(world, await start(world, running, rate_limit=0))
    (world.folder / "done").touch()
    await until(lambda: not suite.running, 30, "the suite's verdict")
    print(suite.output)
    assert "OVERALL: PASSED" in suite.output, world.platform.transcript(world.chats[OWNER])


async def everything(world, stack, programs, transport):
    """The reference server's entry in mcp.json."""
    program, port = str(programs / "mcp-server-everything"), free_port()
    entry = {"command": program}
    if transport != "stdio":
        (preload := world.folder / "loopback.cjs").write_text(LOOPBACK_ONLY)
        command = ["node", "--require", str(preload), program, transport]
        server = Process(command, environment(world, PORT=str(port)), world.folder)
        await stack.enter_async_context(server)
        await until(lambda: listening(port), 30, "the server")
        entry = {"url": f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"}
    return entry


@pytest.mark.parametrize("transport", ["stdio", "streamableHttp", "sse"])
async def test_server_everything_works(world, app, stack, programs, transport):
    configure(world, all=await everything(world, stack, programs, transport))
    gateway = await app(rate_limit=0, mcp_call_seconds=1.5)
    await until(lambda: gateway.features.mcp_servers.tools(WIDEST), 30, "the tools")

    def use(tool, **given):
        return tool_result(world, OWNER, f"mcp__all__{tool}", **given)

    assert "Everything Server" in json.dumps((await world.ask(OWNER)).body["system"])
    assert "Echo: plum" in await use("echo", message="plum")
    assert (await use("get-structured-content", location="Chicago")).count("humidity") == 1
    assert 'as "all__get-tiny-image.png"' in await use("get-tiny-image")
    assert "no tool named" in await use("simulate-research-query", topic="bees")
    [uri] = re.findall(r"demo://\S+/features\.md", await use("read_resource", find="features"))
    assert "Features" in await use("read_resource", uri=uri)
    assert "Oslo" in await use("get_prompt", name="args-prompt", arguments={"city": "Oslo"})
    assert "completed" in await use("trigger-long-running-operation", duration=2, steps=10)
    assert "Name: Ada" in await skipping_questions(world, use("trigger-elicitation-request"), "Ada")


async def test_over_http_a_question_finds_its_asker_among_others(world, app, stack, programs):
    entry = await everything(world, stack, programs, "streamableHttp")
    configure(world, all=entry | {"members": True})
    gateway = await app(rate_limit=0)
    await until(lambda: gateway.features.mcp_servers.tools(WIDEST), 30, "the tools")
    await world.ask(OWNER)
    slow = "mcp__all__trigger-long-running-operation"
    others = asyncio.create_task(tool_result(world, 2, slow, duration=60, steps=300))
    await until(lambda: "%" in str(world.platform.shown), 30, "the other call")

    asking = tool_result(world, OWNER, "mcp__all__trigger-elicitation-request")
    assert "Name: Ada" in await skipping_questions(world, asking, "Ada")
    assert not others.done() and others.cancel()


async def test_the_inspector_finds_no_fault_in_our_server(world, programs):
    program, *args = miniclaw("mcp")
    server = {"command": program, "args": args, "env": {"MINICLAW_HOME": str(world.home)}}
    (config := world.folder / "inspector.json").write_text(
        json.dumps({"mcpServers": {"miniclaw": server}})
    )

    async def inspect(method, *more):
        command = [programs / "mcp-inspector", "--cli", "--config", config, "--server", "miniclaw"]
        env = environment(world, MCP_INSPECTOR_SECRET_STORE="memory")
        done = await asyncio.to_thread(
            subprocess.run,
            [*command, "--method", method, *more],
            env=env,
            cwd=world.folder,
            capture_output=True,
            text=True,
        )
        findings = [line for line in done.stderr.splitlines() if "ecret" not in line]
        assert (done.returncode, findings) == (0, [])
        return done.stdout

    assert "miniclaw_read" in await inspect("tools/list", "--strict")
    await inspect("tools/call", "--tool-name", "miniclaw_learn", "--tool-arg", "text=I keep bees")
    assert "bees" in await inspect("tools/call", "--tool-name", "miniclaw_read")
