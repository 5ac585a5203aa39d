"""What was spent, and the budgets that bound it. Days and months are UTC.

Counters have calls, input, output, cache_read, cache_write (tokens), cost and saved (dollars):

    usage/all             by "DAY MODEL CHANNEL"
    usage/person/PERSON   by "DAY MODEL"
    usage/month/MONTH     by person; and under EVERYONE the cost of the month, its days and MEMBERS

A person's month may also hold "carried PERSON": what they spent while linked to that person. It
counts against their budget, and in no report.
"""

import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from agent_core import entries
from agent_core.catalog import describe
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.settings import AgentSettings
from agent_core.store import Op, Store, ops
from agent_core.store.ops import Field
from agent_core.turn.policy import Policy

EVERYONE, MEMBERS = "*", "members"
#: By person {"month": dollars}, or for EVERYONE {"day", "month", MEMBERS}. None is no limit.
BUDGETS = "budgets"
WARN_AT = 0.8
BY_PERSON = "usage/person/"


class OverBudget(Problem):
    pass


class Budget(NamedTuple):
    holder: str  # a person, EVERYONE, or a turn
    period: str  # "day", "month", "turn", or MEMBERS for the month of all who are not owners
    limit: float | None
    spent: float
    warned: bool = True
    counter: Field | None = None  # where the store counts it; a turn counts its own
    carried: float = 0  # the part of `spent` that is not in that counter

    @property
    def key(self) -> tuple[str, str]:
        return self.holder, self.period

    @property
    def name(self) -> str:
        if self.period == MEMBERS:
            return "the monthly budget of all members together"
        whose = "the shared" if self.holder == EVERYONE else "your"
        return f"{whose} {'daily' if self.period == 'day' else 'monthly'} budget"

    @property
    def remedy(self) -> str:
        """For an owner to read."""
        if self.holder == EVERYONE:
            return f"Raise it with `/budget {self.period} DOLLARS`."
        return "/budget raises it."

    @property
    def lifts(self) -> str:
        if self.period == "day":
            return "at midnight UTC"
        year, month = time.gmtime()[:2]
        return f"on {year + month // 12}-{month % 12 + 1:02}-01 (UTC)"


def today() -> str:
    return time.strftime("%Y-%m-%d", time.gmtime())


def month_of(day: str) -> str:
    """The space of that month's counters."""
    return f"usage/month/{day[:7]}"


def summed(counters: Iterable[Mapping[str, float]]) -> dict[str, float]:
    total: dict[str, float] = {}
    for counter in counters:
        for name, count in counter.items():
            total[name] = total.get(name, 0) + count
    return total


def prompt_tokens(counts: Mapping[str, float]) -> int:
    return int(sum(counts.get(name, 0) for name in ("input", "cache_read", "cache_write")))


def _warning_mark(period: str, limit: float | None) -> str:
    return f"warned {today() if period == 'day' else period} {limit}"


class Ledger:
    def __init__(self, store: Store, settings: AgentSettings) -> None:
        self._store, self._settings = store, settings

    async def budgets(self, person: str, policy: Policy) -> list[Budget]:
        """The person's month, the installation's day and month, and the members' month."""
        day, settings = today(), self._settings
        spaces = (month := month_of(day), BUDGETS)
        found = await self._store.get_many([(s, k) for s in spaces for k in (person, EVERYONE)])
        own, shared, own_limit, shared_limit = (document or {} for document in found)
        carried = sum(cost for name, cost in own.items() if name.startswith("carried "))

        def budget(holder: str, period: str, field: str, default: float | None) -> Budget:
            spent, limits, more = (
                (shared, shared_limit, 0) if holder == EVERYONE else (own, own_limit, carried)
            )
            limit = limits.get(period, default)
            warned = limit is not None and _warning_mark(period, limit) in spent
            total = spent.get(field, 0) + more
            return Budget(holder, period, limit, total, warned, Field(month, holder, field), more)

        return [
            budget(person, "month", "cost", policy.monthly_budget),
            budget(EVERYONE, "day", day, settings.total_daily_budget),
            budget(EVERYONE, "month", "cost", settings.total_monthly_budget),
            budget(EVERYONE, MEMBERS, MEMBERS, settings.members_budget),
        ]

    async def admit(self, ctx: Context, model: str) -> list[Budget]:
        """The budgets that bind a call. Raises OverBudget if one is used up."""
        if not describe(model).output:  # it is free
            return []
        found = await self.budgets(ctx.person, ctx.policy)
        binding = [b for b in found if ctx.policy.shares_budget or b.period != MEMBERS]
        spent = ctx.turn.usage.get("cost", 0)
        if 0 < (ceiling := self._settings.turn_budget) <= spent:
            raise OverBudget(
                f"I stopped, because this turn has used the budget for one turn (${ceiling:g}). "
                "Tell me to go on if you want more."
            )
        for budget in binding:
            if budget.limit is not None and budget.spent >= budget.limit:
                used_up = f"{budget.name.capitalize()} of ${budget.limit:g} is used up."
                if budget.holder == EVERYONE and not ctx.policy.admin:
                    topic = f"budget used up {_warning_mark(budget.period, budget.limit)}"
                    await self._store.commit(entries.alert(topic, f"{used_up} {budget.remedy}"))
                raise OverBudget(
                    f"{used_up} It starts again {budget.lifts}, or an owner can raise it with "
                    "/budget."
                )
        return [*binding, Budget(ctx.turn.id, "turn", ceiling or None, spent)]

    def charge(
        self, ctx: Context, model: str, bill: Mapping[str, float], budgets: list[Budget]
    ) -> list[Op]:
        """The steps that record one call. It is added to the turn's usage at once."""
        day, cost = today(), bill["cost"]
        month = month_of(day)
        ctx.turn.usage.update(summed([ctx.turn.usage, bill]))
        steps = [
            ops.add("usage/all", f"{day} {model} {ctx.room.channel}", bill),
            ops.add(BY_PERSON + ctx.person, f"{day} {model}", bill),
            ops.add(month, ctx.person, bill),
            ops.add(
                month, EVERYONE, {"cost": cost, day: cost, MEMBERS: cost * ctx.policy.shares_budget}
            ),
        ]
        for budget in budgets:
            if budget.limit and not budget.warned and budget.spent + cost >= WARN_AT * budget.limit:
                steps += self._warn(ctx, budget, budget.spent + cost, month)
        return steps

    def _warn(self, ctx: Context, budget: Budget, spent: float, month: str) -> list[Op]:
        assert budget.limit
        used = f"{min(1, spent / budget.limit):.0%} used: ${spent:.4f} of ${budget.limit:g}"
        mark = _warning_mark(budget.period, budget.limit)
        topic, personal = f"budget {budget.holder} {mark}", budget.holder != EVERYONE
        steps = [ops.add(month, budget.holder, {mark: 1})]
        if not (personal and ctx.policy.admin):
            name = f"The budget of {ctx.actor.account}" if personal else budget.name.capitalize()
            steps.append(entries.alert(topic, f"{name} is {used}. {budget.remedy}"))
        if personal and (ctx.turn.unattended or ctx.room.group):
            steps.append(
                entries.notice(ctx.origin, "Your monthly budget is over 80% used.", personal=True)
            )
        elif personal:
            ctx.turn.notes.append(f"Your monthly budget is {used}.")
        return steps
