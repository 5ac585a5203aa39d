"""Keys and webhooks' addresses are shown once, kept nowhere, and end with their account."""

import openai
import pytest

from tests.conftest import Discord, Slack, Telegram, world_on
from tests.programs.helpers import complete, everything_stored, new_key, new_webhook, told
from tests.simulators.service import until
from tests.simulators.world import ADMIN_TOKEN, OWNER


@pytest.fixture
async def world(request, tmp_path):
    async with world_on(getattr(request, "param", Telegram), tmp_path) as world:
        yield world


@pytest.mark.parametrize("world", [Telegram, Discord, Slack], indirect=True)
async def test_a_secret_is_shown_to_its_maker_alone_and_is_kept_nowhere(
    world, serve, connect, capsys
):
    site = await serve()
    key = await new_key(world, 2)
    await complete(await connect(site, key=key), "hello")
    await told(world, 2, "/key", "only in a direct", group=1)
    path, _ = await new_webhook(world, 2, group=1)
    assert (await site.request("POST", path, {}, data="Q101")).status == 202
    await until(lambda: any("A101" in world.platform.transcript(c) for c in world.platform.posts))

    posts = [post for chat in world.platform.posts.values() for post in chat]
    (shown,), (direct,) = ([p for p in posts if secret in p.text] for secret in (path, key))
    assert shown.chat == direct.chat or shown.only_for == world.platform.user_id(2)
    files = b"".join(file.read_bytes() for file in world.home.rglob("*") if file.is_file())
    kept = await everything_stored(site.gateway) + capsys.readouterr().err
    for secret in (key[-48:], path[-48:]):
        assert secret not in kept and secret.encode() not in files and not world.model_saw(secret)


async def test_passing_on_the_message_with_a_key_does_not_store_it(world, serve):
    site = await serve()
    key = await new_key(world, 2)
    said = await world.platform.forward(2, f"here is {key}", "MiniClaw")
    await world.told(said, "FINIS")
    assert key not in await everything_stored(site.gateway) and not world.model_saw(key)


async def test_the_web_chat_which_stores_its_posts_shows_no_secret(serve):
    site = await serve()
    await site.say("/key")
    assert "mc-" not in await site.posts("show no secret")


async def test_a_person_lists_and_revokes_only_their_own_keys(world, serve, connect):
    site = await serve()
    (pair,) = await told(world, 2, "/key new kitchen", r"(?s)(mc-\w+).*/key revoke (\w+)")
    client, name = await connect(site, key=pair[0]), pair[1]
    await told(world, 2, "/key list", f"{name}.*kitchen")
    await told(world, 3, "/key list", "no keys")
    await told(world, 3, f"/key revoke {name}", "no key with that id")
    await complete(client, "hello")
    await told(world, 2, f"/key revoke {name}", "no longer works")
    with pytest.raises(openai.AuthenticationError) as refused:
        await complete(client, "hello")
    assert refused.value.code == "invalid_api_key"


@pytest.mark.parametrize("how", ["revoke", "unlink", "erase"])
async def test_keys_and_webhooks_end_for_good_with_their_account(world, serve, connect, how):
    site = await serve()
    (code,) = await told(world, 3, "/link", r"/link (\w{8})")
    await told(world, 2, f"/link {code}", "Linked")
    client, (path, _) = await connect(site), await new_webhook(world, 2)
    bystander = await connect(site, 4)
    if how == "revoke":
        await told(world, OWNER, f"/revoke {world.person(2)}", "Revoked")
        await told(world, OWNER, f"/role {world.person(2)} member", "now a member")
    elif how == "unlink":
        await told(world, 2, "/unlink", "Unlinked")
    else:
        await told(world, 3, "/erase", "To confirm")
        await told(world, 3, "/erase yes", "Erased")
    with pytest.raises(openai.AuthenticationError):
        await client.models.list()
    assert (await site.request("POST", path, {}, data="x")).status == 404
    assert await bystander.models.list()


async def test_the_port_for_programs_has_no_pages_and_no_secret_opens_another_door(
    world, serve, connect
):
    site = await serve(api_port=0)
    client, (path, _) = await connect(site, OWNER, url=site.api_url), await new_webhook(world, 2)
    assert "A101" in (await complete(client, "Q101")).message.content
    admin, session = {"Authorization": f"Bearer {ADMIN_TOKEN}"}, site._session
    proxied = {"Host": "hooks.example.org"}
    assert (await session.post(site.api_url + path, data="1", headers=proxied)).status == 202
    for page in ("/", "/metrics", "/healthz", "/api/stats/today", "/static/app.js"):
        assert (await session.get(site.api_url + page, headers=admin)).status == 404
    own = {"Authorization": f"Bearer {client.api_key}"}
    assert (await site.request("GET", "/metrics", own)).status == 401
    assert (await site.request("POST", f"/hooks/{client.api_key}", {})).status == 404
    for other in (ADMIN_TOKEN, path.removeprefix("/hooks/")):
        with pytest.raises(openai.AuthenticationError):
            await (await connect(site, key=other)).models.list()


async def test_nor_does_pasting_it(world, serve):
    site = await serve()
    key, where = await new_key(world, 2), await world.open_group()
    await world.chatter(2, f"try {key}", **where)
    await world.ask(2, f"or {key}", mention=True, **where)
    await world.command(2, f"/webhook add use {key}")
    await site.say(f"see {key}")
    await told(world, 2, f"why does {key} fail?", "Careful")
    assert key not in await everything_stored(site.gateway) and not world.model_saw(key)
