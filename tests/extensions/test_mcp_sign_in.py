import asyncio
import json
import logging
import re
import tarfile
from contextlib import AsyncExitStack

import pytest

from agent_core.features.extensions.mcp.config import parse
from agent_core.features.extensions.mcp.sign_ins import SignIns
from tests.extensions.manual import configure, origin_of, reply_to, sign_in_link, tool_result, use
from tests.in_process import feature, start
from tests.operate.conftest import cli  # noqa: F401
from tests.simulators.mcp_host import McpHost
from tests.simulators.service import until
from tests.simulators.world import OWNER
from tests.test_terminal import start as terminal  # noqa: F401
from tests.web.conftest import serve  # noqa: F401

WHOAMI = "mcp__cal__whoami"


@pytest.fixture
async def host(stack):
    return await stack.enter_async_context(McpHost.running())


@pytest.fixture
def cal(world, host):
    configure(world, cal={"url": host.url, "members": True})
    return host


async def paste(world, user, address, **where):
    said = await world.platform.say(user, address, **where)
    await world.told(said, r"\w")
    return world.posted_since(said)


async def sign_in(world, host, user, name):
    address = host.consent(await sign_in_link(world, user, "cal"), name)
    assert "Signed in to cal" in await paste(world, user, address)


async def everything_stored(gateway):
    return json.dumps([record async for record in gateway.store.dump()])


async def test_a_sign_in_works_on_every_platform_and_leaves_no_secret(
    anywhere, host, stack, caplog
):
    world = anywhere
    caplog.set_level(logging.INFO)
    configure(world, cal={"url": host.url})
    gateway = await start(world, stack)
    address = host.consent(await sign_in_link(world, OWNER, "cal"), "ada")
    assert "Signed in" in await paste(world, OWNER, f"here it is: {address}")

    assert "whoami ada" in await tool_result(world, OWNER, WHOAMI)
    await until(lambda: not gateway.dispatcher.queued)
    seen = await everything_stored(gateway) + caplog.text
    assert not [secret for secret in host.issued if secret in seen or world.model_saw(secret)]
    assert (world.home / "mcp.key").stat().st_mode & 0o077 == 0


async def test_a_calendar_is_its_owners_alone_and_the_prompt_stays_shared(world, app, cal):
    await app()
    assert "/signin cal" in json.dumps((await world.ask(4)).body["messages"])
    await sign_in(world, cal, 2, "bob")
    await sign_in(world, cal, 3, "cyd")

    assert "whoami bob" in await tool_result(world, 2, WHOAMI)
    assert "whoami cyd" in await tool_result(world, 3, WHOAMI)
    for stranger in (4, OWNER):
        assert "no tool named" in await tool_result(world, stranger, WHOAMI)
    call = {"name": WHOAMI, "input": {}}
    assert "no tool named" in str(await world.use_tool(2, "more_tools", {"group": 7}, **call))
    assert "bob" not in json.dumps((await world.ask(2, group=7, mention=True)).body)

    bob, other = (await world.ask(2)).body, (await world.ask(4)).body
    assert (bob["system"], bob["tools"]) == (other["system"], other["tools"])
    assert json.dumps(bob["messages"]).count("This calendar belongs to bob.") == 1
    assert "cal: signed in" in await reply_to(world, 2, "/signin")
    assert "each person signs in" in await reply_to(world, OWNER, "/status")


async def test_in_a_group_the_model_learns_where_the_calendar_can_be_used(world, app, cal):
    await app()
    await sign_in(world, cal, 2, "bob")
    for user in (2, 3):
        seen = (await world.ask(user, group=7, mention=True)).all_text
        assert seen.count("direct chat, after /signin: cal.") == 1
        assert "signed in" not in seen


async def test_members_sign_in_only_where_the_server_is_open_to_them(world, app, host):
    configure(world, cal={"url": host.url})
    await app()
    assert "No service here" in await reply_to(world, 2, "/signin cal")


@pytest.mark.parametrize("where", [{}, {"group": 7, "mention": True}])
async def test_a_forwarded_link_binds_nothing(world, app, cal, where):
    gateway = await app()
    victims = cal.consent(await sign_in_link(world, 2, "cal"), "cyd")

    assert re.search("no sign-in that you|void", await paste(world, 3, victims, **where))
    assert "void" in await paste(world, 2, victims)
    await world.ask(3, group=7, mention=True)
    await world.platform.say(3, f"what is {victims}", group=7)
    await world.ask(3, group=7, mention=True)
    assert not cal.signed_in
    assert not world.model_saw(cal.issued[0])
    assert cal.issued[0] not in await everything_stored(gateway)


async def test_a_refusal_or_a_used_address_is_explained(world, app, cal):
    await app()
    address = cal.consent(await sign_in_link(world, 2, "cal"), "bob")
    denied = re.sub(r"code=\w+", "error=access_denied", address)
    assert "access_denied" in await paste(world, 2, denied)
    address = cal.consent(await sign_in_link(world, 2, "cal"), "bob")
    assert "Signed in" in await paste(world, 2, address)
    assert "used already" in await paste(world, 2, address)


@pytest.mark.parametrize("key", ["k" * 32, "another" * 5])
async def test_another_process_with_the_same_key_takes_the_address(world, app, cal, key):
    async with AsyncExitStack() as first:
        await start(world, first, mcp_key="k" * 32)
        address = cal.consent(await sign_in_link(world, 2, "cal"), "bob")
    await until(lambda: not world.platform.connected)
    await app(mcp_key=key)

    said = await paste(world, 2, address)
    if key == "k" * 32:
        assert "whoami bob" in await tool_result(world, 2, WHOAMI)
    else:
        assert "MINICLAW_MCP_KEY" in said and not cal.signed_in


async def test_tokens_are_refreshed_widened_and_revoked(world, app, cal):
    await app()
    await sign_in(world, cal, 2, "bob")
    assert "whoami bob" in await tool_result(world, 2, WHOAMI)
    cal.access.clear()
    assert "whoami bob" in await tool_result(world, 2, WHOAMI) and cal.refreshes == 1

    assert "more permissions" in await tool_result(world, 2, "mcp__cal__book")
    await sign_in(world, cal, 2, "bob")
    assert "book bob" in await tool_result(world, 2, "mcp__cal__book")

    cal.access.clear()
    cal.refresh.clear()
    assert "/signin cal" in await tool_result(world, 2, WHOAMI)
    await sign_in(world, cal, 2, "bob")
    assert await reply_to(world, 2, "/signout cal") == "Signed out of cal."
    assert not cal.signed_in
    assert "no tool named" in await tool_result(world, 2, WHOAMI)


async def test_a_destructive_tool_of_ones_own_waits_for_approval(world, app, cal):
    await app(approval_seconds=0.1)
    await sign_in(world, cal, 2, "bob")
    assert "not approved" in await tool_result(world, 2, "mcp__cal__wipe")


async def test_connections_are_few_and_a_turn_without_a_call_opens_none(world, app, cal):
    await app(mcp_connections=1)
    for user, name in ((2, "bob"), (3, "cyd")):
        await sign_in(world, cal, user, name)
        assert name in await tool_result(world, user, WHOAMI)
    await world.ask(2)
    assert cal.sessions == {"bob": 1, "cyd": 1}
    assert "bob" in await tool_result(world, 2, WHOAMI)
    assert cal.sessions == {"bob": 2, "cyd": 1}


async def test_calls_side_by_side_refresh_once(stored, app, cal):
    world = stored
    gateways = [await app()]
    await sign_in(world, cal, 2, "bob")
    await world.ask(2)
    gateways.append(await app())
    origin = origin_of(world, 2)
    await until(lambda: gateways[1].features.mcp_servers.entries)
    await feature(gateways[1], SignIns).before_resume((await gateways[1].contexts.of(origin))[0])
    cal.access.clear()

    results = await asyncio.gather(*(use(one, WHOAMI, origin) for one in gateways * 3))
    assert {result.text for result in results} == {"whoami bob"} and cal.refreshes == 1


async def test_a_server_that_comes_back_needs_no_new_sign_in(world, app, cal):
    gateway = await app()
    await sign_in(world, cal, 2, "bob")
    cal.down = True
    assert "cannot be used now" in json.dumps((await world.ask(2)).body["messages"])
    cal.down = False
    await world.ask(2)
    ctx, _ = await gateway.contexts.of(origin_of(world, 2))
    await until(lambda: WHOAMI in gateway.agent.tools(ctx))
    assert "whoami bob" in await tool_result(world, 2, WHOAMI)


async def test_doctor_takes_a_sign_in_for_no_fault(world, cal, cli):  # noqa: F811
    assert "MCP: cal (each person signs in" in (await cli("doctor"))[1]


async def test_without_servers_nothing_of_this_is_loaded(world):
    _, out, imports = await world.run(stdin="hi\n", PYTHONPROFILEIMPORTTIME="1")
    assert "FINIS" in out and not re.search(
        r"(?m)\| +(mcp|jsonschema|cryptography.fernet)$", imports
    )


async def test_erasing_revokes_and_leaves_nothing(world, app, cal):
    gateway = await app()
    await sign_in(world, cal, 2, "bob")
    await world.command(2, "/erase")
    await world.told(await world.command(2, "/erase yes"), "Erased")
    assert not cal.signed_in and "/mcp/" not in await everything_stored(gateway)
    assert "no tool named" in await tool_result(world, 2, WHOAMI)


async def link(world, issuer, joiner):
    [code] = re.findall(r"/link ([A-Z0-9-]{6,})", await reply_to(world, issuer, "/link"))
    assert "Linked" in await reply_to(world, joiner, f"/link {code}")


async def test_a_sign_in_follows_a_link_and_ends_when_its_account_leaves(world, app, cal):
    await app()
    await sign_in(world, cal, 3, "cyd")
    await link(world, 2, 3)
    assert "whoami cyd" in await tool_result(world, 2, WHOAMI)

    await world.command(3, "/unlink")
    for user in (2, 3):
        assert "no tool named" in await tool_result(world, user, WHOAMI)
    assert not cal.signed_in


async def test_work_outside_a_turn_cannot_use_an_unlinked_accounts_sign_in(world, app, cal):
    gateway = await app()
    await sign_in(world, cal, 3, "cyd")
    await link(world, 2, 3)
    await world.ask(2)
    await world.command(3, "/unlink")
    assert (await use(gateway, WHOAMI, origin_of(world, 2))).is_error


async def test_a_bad_url_or_key_is_explained(world, app, cli):  # noqa: F811
    configure(world, cal={"url": "http://127.0.0.1:0/mcp"})
    await app()
    assert "mcp.json" in await reply_to(world, OWNER, "/signin cal")
    assert "32 random" in (await cli("doctor", MINICLAW_MCP_KEY="short"))[1]


async def test_of_two_linked_sign_ins_the_issuers_stands_and_stays(world, app, cal):
    await app()
    await sign_in(world, cal, 2, "bob")
    await sign_in(world, cal, 3, "cyd")
    await link(world, 2, 3)
    assert "whoami bob" in await tool_result(world, 3, WHOAMI) and cal.signed_in == ["bob"]
    await world.command(3, "/unlink")
    assert "no tool named" in await tool_result(world, 3, WHOAMI)
    assert "whoami bob" in await tool_result(world, 2, WHOAMI)


@pytest.mark.parametrize("options", [[], ["--secrets"]])
async def test_sign_ins_survive_an_export_only_with_its_secrets(world, app, cal, cli, options):  # noqa: F811
    async with AsyncExitStack() as first:
        await start(world, first)
        await sign_in(world, cal, 2, "bob")
    await until(lambda: not world.platform.connected)
    await cli("export", backup := world.folder / "backup", *options)
    with tarfile.open(backup) as tar:
        assert any(name.endswith("mcp.key") for name in tar.getnames()) == bool(options)
    world.env["MINICLAW_HOME"] = str(world.folder / "new")
    assert (await cli("import", backup))[0] == 0
    await app()

    if not options:
        assert "no tool named" in await tool_result(world, 2, WHOAMI)
        await sign_in(world, cal, 2, "bob")
    assert "whoami bob" in await tool_result(world, 2, WHOAMI)


async def test_an_operator_is_told_how_to_register_by_hand(world, app, cal):
    cal.registers = False
    await app()
    said = await reply_to(world, 2, "/signin cal")
    cal.clients["ours"] = re.findall(r"http://localhost\S+\w", said)
    oauth = {"clientId": "ours", "issuer": cal.base}
    configure(world, cal={"url": cal.url, "members": True, "oauth": oauth})
    await sign_in(world, cal, 2, "bob")
    assert cal.signed_in == ["bob"]


async def test_a_wrong_key_is_not_taken_for_a_sign_in(world, app, host):
    configure(world, cal={"url": host.url, "headers": {"X-Api-Key": "gooseberry"}})
    await app()
    assert "HTTP 401" in await reply_to(world, OWNER, "/status")


async def test_the_terminal_signs_in_and_keeps_no_address(world, cal, terminal):  # noqa: F811
    chat = await terminal(tty=True)
    chat.type("/signin cal\r")
    await chat.sees("nobody else")
    link = re.search(r"http://[\w.:/?=&%~+-]+state=[\w-]{43}", chat.text)[0]
    chat.type(cal.consent(link, "ada") + "\r")
    await chat.sees("Signed in to cal")
    files = list(world.home.glob("terminal.*"))
    assert files and not any(cal.issued[0] in path.read_text() for path in files)


def test_a_clients_secret_is_masked_and_its_id_is_not(monkeypatch):
    monkeypatch.setenv("OAUTH_ID", "the-public-id")
    oauth = {"clientId": "${OAUTH_ID}", "clientSecret": "gooseberry"}
    entry = parse(json.dumps({"a": {"url": "https://a.test", "oauth": oauth}}))["a"]
    assert entry.secrets == ("gooseberry",)


async def test_the_web_chat_keeps_no_address(world, cal, serve):  # noqa: F811
    site = await serve()
    await site.say("/signin cal")
    [link] = re.findall(r'href="(.*?)"', await site.posts("Sign in to cal"))
    await site.say(cal.consent(link.replace("&amp;", "&"), "ada"))
    assert cal.issued[0] not in await site.posts("Signed in to cal")
