import json
import re
from itertools import pairwise

import pytest

from agent_core.catalog import HAIKU, MODELS, describe
from tests.cost.helpers import (
    ORDINARY,
    first,
    idle,
    let_pass,
    recorded,
    reply,
    rounds,
    with_errands,
)
from tests.simulators import anthropic_rules
from tests.simulators.anthropic_api import Reply
from tests.simulators.world import OWNER


def amounts(text):
    return [float(amount) for amount in re.findall(r"\$(\d+\.\d{4,})", text)]


@pytest.mark.parametrize("rules", anthropic_rules.MODELS.values(), ids=lambda rules: rules.id)
def test_the_catalog_has_each_models_prices_and_limits(rules):
    model = describe(rules.id)
    assert (model.input, model.output) == (rules.input, rules.output)
    assert model.cache_read == pytest.approx(rules.input * rules.cache_read)
    assert (model.context, model.max_output) == (rules.context, rules.max_output)


def test_searches_long_prompts_and_hour_long_writes_have_their_prices():
    haiku = describe(HAIKU)
    assert haiku.bill({"server_tool_use": {"web_search_requests": 3}})["cost"] == 0.03
    assert haiku.bill({"input_tokens": 100_000})["cost"] == pytest.approx(0.01)
    assert haiku.bill({"cache_read_input_tokens": 200_000})["cost"] == pytest.approx(0.01)
    hour = {
        "cache_creation_input_tokens": 1000,
        "cache_creation": {"ephemeral_1h_input_tokens": 1000},
    }
    assert haiku.bill(hour)["cost"] == pytest.approx(0.0002)


def test_an_unknown_model_is_dearer_than_any_known_one():
    usage = {"input_tokens": 1000, "output_tokens": 1000, "cache_read_input_tokens": 1000}
    dearest = max(model.bill(usage)["cost"] for model in MODELS.values())
    assert describe("claude-next-9").bill(usage)["cost"] > dearest


@pytest.mark.parametrize(
    "replies",
    [
        rounds(3),
        [Reply(tools=[("hand_over", {"task": "Look"})]), Reply(text="Seen")],
        [Reply(text="Half an answer " * 9, break_after=2)],
        [Reply(text="Half an answer " * 9, error_after=2)],
        [Reply(), Reply(text="No", stop_reason="refusal")],
        [Reply(text="Searching", stop_reason="pause_turn")],
    ],
    ids=["tools", "sub-agent", "cut stream", "error in stream", "refusal", "search"],
)
async def test_the_bill_is_the_services_own(world, app, replies):
    gateway = await with_errands(app)
    world.model.script = first(*replies)
    await reply(world, gateway, 2, ORDINARY + " Be polite." * 200)
    await reply(world, gateway, 2, "thanks")
    await reply(world, gateway, 2, "/compact")
    total = await recorded(gateway)
    assert total["calls"] == len(world.model.calls) >= len(replies) + 1
    assert total["cost"] == pytest.approx(world.model.dollars, rel=1e-9)
    assert amounts(await reply(world, gateway, 2, "/cost"))[0] == pytest.approx(total["cost"], 0.01)


async def test_long_chats_tool_loops_and_other_people_read_from_the_cache(world, app):
    gateway = await with_errands(app, model="sonnet", system_prompt="Be kind. " * 300)
    for _ in range(4):
        await world.ask(2, "Some words. " * 200)
    many = Reply(tools=[("parrot", {"text": str(n)}) for n in range(30)])
    world.model.script = first(*rounds(3, "words " * 200), many)
    await reply(world, gateway, 2, "Go on")
    calls = [call.usage for call in world.model.calls if call.tool_names]
    for before, usage in pairwise(calls):
        whole = before["cache_read_input_tokens"] + before["cache_creation_input_tokens"]
        assert usage["cache_read_input_tokens"] == whole > 0
    assert (await world.ask(3)).usage["cache_read_input_tokens"] > 600
    status = await reply(world, gateway, 2, "/status")
    assert re.search(r"sonnet.*instructions \d.*tools \d.*messages \d", status, re.DOTALL)
    assert int(re.findall(r"(\d+)% hit rate", status)[0]) > 60
    assert amounts(status)[0] > 0


async def test_a_slow_chat_keeps_its_cache_for_an_hour_and_pays_for_that(world, app):
    gateway = await app(model="sonnet")
    for _ in range(3):
        call = await world.ask(2, "Some words. " * 500)
        await let_pass(world, gateway, 2, 900)
    assert call.usage["cache_read_input_tokens"] > call.usage["cache_creation_input_tokens"]
    assert (await recorded(gateway))["cost"] == pytest.approx(world.model.dollars, rel=1e-9)


async def test_reports_go_by_day_model_and_person_and_a_group_sees_only_a_total(stored, app):
    gateway = await app()
    await stored.ask(2, ORDINARY)
    await stored.ask(3, "hello")
    total = (await recorded(gateway))["cost"]
    own = await reply(stored, gateway, 3, "/cost 7")
    assert "By day" in own and "haiku" in own and "sonnet" not in own
    assert amounts(own)[0] > 0
    in_group = await reply(stored, gateway, 2, "/cost", group=1, mention=True)
    assert not amounts(in_group) and "sent it to you directly" in in_group
    assert "Only an owner" in await reply(stored, gateway, 2, "/cost all")
    assert not amounts(await reply(stored, gateway, OWNER, "/cost all", group=1, mention=True))
    assert "Send /cost" in await reply(stored, gateway, 2, "/cost -1")
    assert stored.person(3) in await reply(stored, gateway, OWNER, "/cost all")
    await idle(gateway)
    status, out, _ = await stored.run("usage")
    assert status == 0 and "sonnet" in out and stored.person(2) in out
    tables = json.loads((await stored.run("usage", "--json", "--days", "2"))[1])
    for by in ("day", "model", "person"):
        assert sum(row["cost"] for row in tables[by].values()) == pytest.approx(total)


async def test_usage_on_a_new_installation_is_zero_and_makes_no_files(world):
    status, out, _ = await world.run("usage")
    assert (status, amounts(out)) == (0, [0, 0])
    assert not list(world.home.iterdir())
