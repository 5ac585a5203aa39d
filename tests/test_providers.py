"""A provider is one module, and a line in the catalog for each of its models."""

import sys
from types import SimpleNamespace

import pytest

from agent_core.catalog import MODELS, Model
from agent_core.history.records import text_block
from agent_core.model.faults import Fault
from agent_core.model.providers import Provider
from gateway.config.loading import require_model
from gateway.operate import model_checks
from tests.memory.helpers import send


class Toy(Provider):
    def __init__(self):
        self.systems, self.fault = [], None

    def encode(self, request, max_tokens):
        return request.system.encode()

    async def stream(self, body, reply, emit):
        self.systems.append(body.decode())
        if self.fault:
            raise self.fault
        reply.content, reply.stop_reason = [text_block("Squeak.")], "end_turn"


@pytest.fixture(params=[0, 1], ids=["free", "priced"])
def toy(request, monkeypatch):
    provider, price = Toy(), request.param
    module = SimpleNamespace(connect=lambda settings, model: provider, __spec__=None)
    monkeypatch.setitem(sys.modules, "agent_core.model.providers.toy", module)
    monkeypatch.setitem(MODELS, "toy", Model(price, price, price, provider="toy"))
    return provider


async def test_it_answers_without_anthropics_key(toy, world, app):
    del world.env["ANTHROPIC_API_KEY"]
    gateway = await app(model="toy", member_models="toy")
    require_model(gateway.settings)
    assert not await model_checks.key(gateway.settings, "")
    assert "Squeak." in await send(world, gateway, 2, "hello")


async def test_neither_a_summary_nor_a_fallback_goes_to_anthropic(toy, world, app):
    gateway = await app(model="toy")
    for words in ("hello", "and again", "once more", "/compact"):
        await send(world, gateway, 2, words)
    assert len(set(toy.systems)) == 2
    toy.fault = Fault(404, "no such model")
    assert "Sorry" in await send(world, gateway, 2, "still there?")
    assert not world.model.requests
