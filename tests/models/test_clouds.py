"""Claude on the clouds. Each client gets credentials and a loopback address, so it seeks none."""

import json

import pytest
from aiohttp import ClientSession, web

from tests.memory.helpers import send
from tests.simulators.anthropic_api import API_KEY, Reply
from tests.simulators.service import Service
from tests.simulators.world import OWNER, answer

KEY, MODEL = "the-clouds-own-key", "claude-sonnet-5-6"
VERTEX = f"/projects/p/locations/global/publishers/anthropic/models/{MODEL}:streamRawPredict"
BEDROCK = {"aws_region": "us-east-1", "aws_bearer_token_bedrock": KEY}
SIGNED = {"aws_region": "us-east-1", "aws_access_key_id": KEY, "aws_secret_access_key": "s" * 40}
CLOUDS = {
    "bedrock": (f"bedrock/anthropic.{MODEL}", "bedrock_mantle", "/v1/messages", BEDROCK),
    "signed": (f"bedrock/anthropic.{MODEL}", "bedrock_mantle", "/v1/messages", SIGNED),
    "vertex": (
        f"vertex/{MODEL}",
        "vertex",
        VERTEX,
        {"anthropic_vertex_project_id": "p", "anthropic_vertex_access_token": KEY},
    ),
    "foundry": (f"foundry/{MODEL}", "foundry", "/v1/messages", {"anthropic_foundry_api_key": KEY}),
}


class Cloud(Service):
    """Passes requests on to the simulator of Anthropic's API, which judges their bodies."""

    def __init__(self, behind):
        super().__init__()
        self.behind, self.seen = behind, []

    def env(self):
        return {}

    def routes(self, app):
        app.router.add_post("/{path:.*}", self._handle)

    async def _handle(self, request):
        body = await request.json()
        self.seen.append((request.path, json.dumps(dict(request.headers)), dict(body)))
        if self.faults:
            return web.json_response({"message": f"Bad {KEY}"}, status=self.faults.popleft())
        version = body.pop("anthropic_version", None) and "2023-06-01"
        version = version or request.headers["anthropic-version"]
        headers = {"x-api-key": API_KEY, "anthropic-version": version}
        url = f"{self.behind.url}/v1/messages"
        async with ClientSession() as http:
            reply = await http.post(url, json=body | {"model": MODEL}, headers=headers)
            return web.Response(body=await reply.read(), status=reply.status)


@pytest.mark.parametrize(("model", "prefix", "path", "keys"), CLOUDS.values(), ids=CLOUDS)
async def test_claude_answers_on_a_cloud(world, app, stack, model, prefix, path, keys):
    cloud = await stack.enter_async_context(Cloud(world.model))
    gateway = await app(**keys, **{f"anthropic_{prefix}_base_url": cloud.url})
    world.model.script = lambda call: answer(call, searches=["bees"])
    await send(world, gateway, OWNER, "search for bees")
    await send(world, gateway, OWNER, f"/model {model}")
    calls = Reply(tools=[("recall", {"query": "bees"})], thinking="Hm.")
    world.model.script = lambda call: answer(call) if call.tool_results else calls
    assert "FINIS" in await send(world, gateway, OWNER, "hello")
    where, headers, body = cloud.seen[-1]
    assert where == path and KEY in headers and API_KEY not in headers
    assert body.get("model", MODEL) == model.partition("/")[2]
    sent = json.dumps(body)
    assert '"signature"' in sent and "cache_control" in sent and '"type": "web_search' not in sent
    assert gateway.settings.describe(model).output == pytest.approx(11)

    cloud.faults.append(403)
    shown = await send(world, gateway, OWNER, "again")
    assert "refuses the credentials" in shown and KEY not in shown
