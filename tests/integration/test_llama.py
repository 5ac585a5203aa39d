"""A chat and a tool call through a real llama-server, on both of its APIs."""

from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from tests.conftest import need
from tests.integration import small_model
from tests.memory.helpers import idle, send
from tests.simulators.process import Process, free_port
from tests.simulators.service import until
from tests.simulators.world import OWNER

WITH_TOOLS = ("--chat-template-file", str(Path(__file__).with_name("tools.jinja")))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    need("llama-server")
    small_model.build(path := tmp_path_factory.mktemp("model") / "small.gguf")
    yield path
    path.unlink()


@asynccontextmanager
async def llama(weights, folder, *template):
    port = free_port()
    options = f"--port {port} --alias small --jinja -c 8192 -np 1 -t 1 --temp 0 -n 64".split()
    async with Process(
        ["llama-server", "-m", str(weights), *options, *template], {}, folder
    ) as one:
        await until(lambda: "model loaded" in one.output or not one.running, 120, "llama-server")
        assert one.running, one.output
        yield f"http://127.0.0.1:{port}"


def named_as(kind, url):
    if kind == "preset":
        return {"MINICLAW_MODEL": "openai/small", "OPENAI_BASE_URL": f"{url}/v1"}
    local = {"MINICLAW_LOCAL_URL": url, "MINICLAW_LOCAL_MODEL": "small", "MINICLAW_LOCAL_API": kind}
    return local | {"MINICLAW_MODEL": "local"}


@pytest.mark.parametrize("kind", ["anthropic", "openai", "preset"])
async def test_it_chats_and_calls_a_tool(weights, world, app, stack, kind):
    url = await stack.enter_async_context(llama(weights, world.folder, *WITH_TOOLS))
    del world.env["ANTHROPIC_API_KEY"]
    world.env |= named_as(kind, url)
    gateway = await app()

    async def answer_to(text):
        said = await world.platform.say(OWNER, text)
        await until(lambda: world.posted_since(said), 120, "an answer")
        await idle(gateway)
        return world.posted_since(said)

    assert "Paris" in await answer_to("What is the capital of France?")
    await send(world, gateway, OWNER, "/new")  # or the model would go on with capitals
    assert "noted" in await answer_to("Note down: I keep bees")
    assert "I keep bees" in await send(world, gateway, OWNER, "/memory")
    assert ("$0.0000" in await send(world, gateway, OWNER, "/cost")) == (kind != "preset")


async def test_doctor_notices_a_template_that_drops_the_tools(weights, world, cli, stack):
    url = await stack.enter_async_context(llama(weights, world.folder, "--chat-template", "chatml"))
    for kind in ("anthropic", "preset"):
        _, out = await cli("doctor", ANTHROPIC_API_KEY="", **named_as(kind, url))
        assert "called no tool" in out and "--jinja" in out
