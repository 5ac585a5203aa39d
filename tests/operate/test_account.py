"""What only an owner can mend about the model's account is named, in chat and by doctor."""

import pytest
from aiohttp import web

from agent_core.model.faults import Fault
from agent_core.model.providers.anthropic import connect
from gateway.config.settings import Settings
from tests.simulators.anthropic_api import Anthropic
from tests.simulators.process import free_port
from tests.simulators.world import OWNER, answer

WORKSPACE = {"workspace": "wrkspc_01"}
#: The service's state, our setting, and words of the cause, of the fix and of the API's own.
TROUBLES = {
    "no workspace": (WORKSPACE, "", "needs ANTHROPIC_WORKSPACE_ID", "/workspaces", "identity"),
    "malformed": (WORKSPACE, "mine", "refuses ANTHROPIC_WORKSPACE_ID", "/workspaces", "valid"),
    "foreign": (WORKSPACE, "wrkspc_2", "refuses ANTHROPIC_WORKSPACE_ID", "/workspaces", "found"),
    "region": ({"region_blocked": True}, "", "region", "supported-countries", "not allowed"),
    "spend cap": ({"spend_cap_reached": True}, "", "spend cap", "higher tier", "regain access"),
}


@pytest.fixture(params=TROUBLES)
def words(request, world):
    state, world.env["ANTHROPIC_WORKSPACE_ID"], *words = TROUBLES[request.param]
    vars(world.model).update(state)
    return words


async def test_owners_hear_the_cause_the_fix_and_the_apis_words_after_one_try(world, app, words):
    await app()
    since = await world.command(OWNER, "/whoami")
    member = await world.platform.say(2, "hello")
    await world.told(member, "Sorry")
    await world.told(since, "(?s)⚠️.*" + ".*".join(words))
    assert world.model.requests == 1
    assert not any(word in world.posted_since(member) for word in words)
    await world.told(await world.platform.say(OWNER, "hello"), "(?s)" + ".*".join(words))
    public = await world.platform.say(OWNER, "hello", group=1, mention=True)
    await world.told(public, "until an owner")
    assert not any(word in world.posted_since(public) for word in words)


async def test_doctor_names_the_cause_the_fix_and_the_apis_words(cli, words):
    status, said = await cli("doctor")
    assert status == 1
    assert all(word in said for word in words), said
    assert "Check the network" not in said and "refuses ANTHROPIC_API_KEY" not in said


async def test_a_key_that_a_gateways_error_quotes_is_hidden(stack):
    class Quoting(Anthropic):
        async def _handle(self, request):
            return web.Response(status=401, text="x" * 270 + request.headers["authorization"])

    server = await stack.enter_async_context(Quoting())
    settings = Settings(anthropic_base_url=server.url, anthropic_api_key="my-own-" * 9)
    service = connect(settings, "")
    async with service.client:
        with pytest.raises(Fault) as caught:
            await service.models()
    assert "hidden" in caught.value.account_trouble and "my-own" not in str(caught.value)


async def test_the_workspace_goes_to_the_cloud_and_never_to_the_local_model(world, app, stack):
    local = await stack.enter_async_context(Anthropic(answer, strict=False))
    world.model.workspace = "wrkspc_01"
    await app(anthropic_workspace_id="wrkspc_01", local_url=local.url, local_model="small")
    assert (await world.ask(2)).workspace == "wrkspc_01"
    await world.told(await world.platform.say(3, "[@local] Q101"), "A101")
    assert local.calls[0].workspace is None


@pytest.mark.parametrize(
    ("name", "scheme"), [("http_proxy", "http"), ("ALL_PROXY", "http"), ("all_proxy", "socks")]
)
async def test_the_local_model_is_never_reached_through_a_proxy(world, stack, name, scheme):
    local = await stack.enter_async_context(Anthropic(answer, strict=False))
    proxy = world.model  # it would answer what it was asked to pass on, and so count it
    env = {name: proxy.url.replace("http", scheme), "NO_PROXY": "", "no_proxy": ""}
    env |= {"MINICLAW_MODEL": "local", "MINICLAW_LOCAL_MODEL": "claude-haiku-5-5"}
    env |= {"MINICLAW_LOCAL_URL": local.url, "MINICLAW_PORT": str(free_port())}
    proxy.region_blocked = True
    status, out, err = await world.run("doctor", **env)
    assert status == 0 and "Local model" in out, out + err
    status, out, err = await world.run(stdin="Q101\n", **env)
    assert status == 0 and "A101" in out, out + err
    assert not proxy.requests
