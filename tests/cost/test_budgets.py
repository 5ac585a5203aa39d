import pytest

from agent_core.billing.ledger import OverBudget
from agent_core.turn.origin import Origin
from tests.conftest import need
from tests.cost.helpers import first, idle, recorded, reply, rounds, with_errands
from tests.simulators.anthropic_api import Reply
from tests.simulators.world import OWNER, answer

#: On Opus this output costs ten cents, beside which the input hardly counts.
DIME = "word" * 5000


def costing_a_dime(call):
    return answer(call, thinking=DIME, chunk_chars=len(DIME))


async def test_members_have_a_modest_budget_and_owners_and_the_installation_none(world, app):
    gateway = await app()
    assert "of $5.00" in (members := await reply(world, gateway, 2, "/budget"))
    assert "shared" not in members
    assert (await reply(world, gateway, OWNER, "/budget")).count("no limit") == 3


async def test_one_warning_then_a_stop_that_an_owner_lifts(stored, app):
    gateway = await app(model="opus", monthly_budget=0.38)
    stored.model.script = costing_a_dime
    shown = []
    for _ in range(5):
        shown.append(await reply(stored, gateway, 2, "hello"))
        await reply(stored, gateway, 2, "/new")
    assert ["% used" in text for text in shown] == [False, False, True, False, False]
    assert "FINIS" in shown[2] and "-01 (UTC)" in shown[4] and "FINIS" not in shown[4]
    assert 0.38 <= stored.model.dollars <= 0.38 * 1.1
    await stored.ask(3)
    assert "Only an owner" in await reply(stored, gateway, 2, "/budget me 9")
    assert "$9.00" in await reply(stored, gateway, OWNER, f"/budget {stored.person(2)} $9")
    await stored.ask(2)
    assert "spent of $9.00" in await reply(stored, gateway, OWNER, f"/budget {stored.person(2)}")
    await reply(stored, gateway, OWNER, f"/budget {stored.person(2)} default")
    assert "used up" in await reply(stored, gateway, 2, "hello")
    log = await gateway.store.space("audit").range()
    assert sum(row["kind"] == "admin" and "budget" in row["what"] for _, row in log) == 2


async def test_a_mistyped_budget_changes_nothing(world, app):
    gateway = await app()
    for words in (
        "day -1",
        "day nan",
        "day 1e9",
        "day 1,5",
        "day ٥",
        "telegram:9 5",
        "5",
        "a b c",
    ):
        assert "is now" not in await reply(world, gateway, OWNER, f"/budget {words}")
    assert not await gateway.store.space("budgets").count()


async def test_the_installations_day_and_month_are_set_apart_and_stop_everyone(world, app):
    gateway = await app()
    await reply(world, gateway, OWNER, "/budget day 0")
    await reply(world, gateway, OWNER, "/budget Month 0")
    assert "midnight UTC" in await reply(world, gateway, 2, "hello")
    await reply(world, gateway, OWNER, "/budget day none")
    assert "shared monthly budget" in await reply(world, gateway, OWNER, "hello")
    assert "used up" in await reply(world, gateway, 2, "/budget")
    assert not world.model.calls


@pytest.mark.parametrize("limit", ["monthly_budget", "total_daily_budget", "turn_budget"])
async def test_a_budget_stops_a_tool_loop(world, app, limit):
    gateway = await with_errands(app, model="opus", **{limit: 0.2})
    replies = rounds(9)
    for step in replies:
        step.thinking, step.chunk_chars = DIME, len(DIME)
    world.model.script = first(*replies)
    assert "budget" in await reply(world, gateway, 2, "go")
    assert len(world.model.calls) == 2


async def test_a_sub_agent_spends_from_its_turns_ceiling(world, app):
    gateway = await with_errands(app, model="opus", turn_budget=0.05)
    dear = Reply(tools=[("ledger_page", {})], thinking=DIME, chunk_chars=len(DIME))
    world.model.script = first(Reply(tools=[("hand_over", {"task": "Look"})]), dear)
    assert "budget" in await reply(world, gateway, 2, "go")
    assert len(world.model.calls) == 2


@pytest.mark.parametrize("store", ["sqlite", "redis"])
async def test_what_another_process_spends_counts_at_once(world, app, store):
    if store == "redis":
        need("redis-server")
        await world.use_redis()
    gateway = await app(total_daily_budget=0.05)
    world.model.script = costing_a_dime
    ctx, _ = await gateway.contexts.of(Origin.of("telegram", "2", "2"))
    assert await gateway.agent.ledger.admit(ctx, "claude-opus-5-6")
    _, out, _ = await world.run(stdin="hello\n", MINICLAW_MODEL="opus")
    assert "FINIS" in out
    await idle(gateway)
    with pytest.raises(OverBudget):
        await gateway.agent.ledger.admit(ctx, "claude-opus-5-6")
    assert "used up" in await reply(world, gateway, 2, "hello")


async def test_the_local_model_is_free_and_needs_no_budget(world, local, app):
    gateway = await app(monthly_budget=0)
    assert "FINIS" in await reply(world, gateway, 2, "[@local] hello")
    total = await recorded(gateway)
    assert total["cost"] == 0 < total["input"]
