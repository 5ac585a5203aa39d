"""`/cost` and `/budget`. The ledger does the counting and the stopping."""

import re
from collections.abc import Mapping
from contextlib import suppress

from agent_core import audit
from agent_core.billing import report
from agent_core.billing.ledger import (
    BUDGETS,
    EVERYONE,
    MEMBERS,
    Budget,
    Ledger,
    month_of,
    prompt_tokens,
    summed,
    today,
)
from agent_core.billing.report import Counts, dollars
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command
from agent_core.store import Conflict
from agent_core.turn.origin import ACCOUNTS, LOCAL_OWNER
from agent_core.turn.policy import Policy
from agent_core.util.text import escaped

MAX_LISTED = 31
USAGE = (
    "Set a person's month with `/budget telegram:42 10` (or `me`), that of all members together "
    "with `/budget members 100`, and the whole installation's with `/budget day 5` or "
    "`/budget month 200`. In place of the dollars, `none` lifts a limit "
    "and `default` goes back to the setting."
)
_PERIODS = {"day": "day", "daily": "day", "month": "month", "monthly": "month"}


class Spending(Feature):
    def __init__(self, agent: Core, ledger: Ledger) -> None:
        super().__init__(agent)
        self._ledger = ledger

    @command(
        "cost",
        "Show this month's spending; a number shows so many days, `all` everyone's",
        repeatable=True,
        personal=True,
    )
    async def cost(self, ctx: Context, arguments: str) -> str:
        asked = re.fullmatch(r"(all)?\s*([1-9][0-9]{0,3})?", arguments.lower())
        if not asked or (days := int(asked[2] or 0)) > report.MAX_DAYS:
            raise Problem("Send /cost for this month, or `/cost 7` for the last 7 days.")
        since, span = report.first_day(days or None), f"in {days} days" if days else "this month"
        if asked[1]:
            if not ctx.policy.privileged:
                raise Problem("Only an owner can see everyone's spending, in a direct message.")
            who, tables = "Everyone", await report.everyones(self.agent.store, since)
        else:
            who, rows = "You", await report.rows(self.agent.store, since, person=ctx.person)
            tables = {by: report.table(rows, by) for by in ("day", "model")}
        total = dollars(summed(tables["day"].values()).get("cost", 0))
        head = f"{who} spent **{total}** {span}"
        if ctx.room.group:  # when and how much someone wrote in their DMs is not for a group
            return f"{head}. Send /cost in a direct message for the details."
        head += f", {dollars(tables['day'].get(today(), {}).get('cost', 0))} of it today (UTC)."
        tables["day"] = dict(reversed(list(tables["day"].items())))
        return "\n\n".join([head, *(_listed(by, table) for by, table in tables.items() if table)])

    @command(
        "budget", "Show your budget; owners set a person's or the installation's", personal=True
    )
    async def budget(self, ctx: Context, arguments: str) -> str:
        if not (words := arguments.split()) or arguments.lower() == "status":
            budgets = await self._ledger.budgets(ctx.person, ctx.policy)
            if not ctx.policy.privileged:  # the shared sums tell what other people spend
                shared = [
                    f"{budget.name.capitalize()} is used up until it starts again {budget.lifts}."
                    for budget in budgets[1:]
                    if budget.limit is not None and budget.spent >= budget.limit
                ]
                return "\n\n".join([_worded(budgets[0]), *shared])
            ceiling = self.agent.settings.turn_budget
            turn = f"One turn stops at ${ceiling:g}." if ceiling else "A turn has no ceiling."
            return "\n\n".join([*map(_worded, budgets), turn, USAGE])
        if not ctx.policy.admin:
            raise Problem("Only an owner can change a budget. Send /budget alone to see yours.")
        if len(words) == 1 and ":" in arguments and ctx.policy.privileged:
            member = Policy.of(self.agent.settings, owner=False)
            theirs, *_ = await self._ledger.budgets(await self._person(ctx, words[0]), member)
            unset = self.agent.settings.monthly_budget is None
            aside = " An owner has no limit by default." if unset else ""
            return _worded(theirs, escaped(words[0])) + aside
        if len(words) != 2:
            raise Problem(USAGE)
        target, amount = words
        if target.lower() == MEMBERS:
            holder, period, name = EVERYONE, MEMBERS, "The monthly budget of all members together"
        elif found := _PERIODS.get(target.lower()):
            holder, period, name = EVERYONE, found, f"The shared budget for a {found}"
        else:
            holder, period = await self._person(ctx, target), "month"
            name = f"The monthly budget of {escaped(target)}"
        return f"{name} is now {await self.set_budget(ctx, holder, period, amount)}."

    async def _person(self, ctx: Context, account: str) -> str:
        if person := {"me": ctx.person, LOCAL_OWNER: LOCAL_OWNER}.get(account.lower()):
            return person
        channel, _, sender = account[:200].partition(":")
        spellings = [f"{channel.lower()}:{name}" for name in (sender, sender.upper())]
        for record in await self.agent.store.space(ACCOUNTS).get_many(spellings):
            if record:
                return str(record["person"])
        raise Problem(f"There is no such account; /people lists them. {USAGE}")

    async def _name(self, holder: str) -> str:
        if name := {EVERYONE: "everyone", LOCAL_OWNER: "the local owner"}.get(holder):
            return name
        async for account, record in self.agent.store.space(ACCOUNTS).scan():
            if record["person"] == holder:
                return account
        raise Problem("There is no such person.")

    async def set_budget(self, ctx: Context, holder: str, period: str, amount: str) -> str:
        """Set a person's "month", or EVERYONE's "day", "month" or MEMBERS. Gives it in words.

        `amount` is as typed: dollars, "none" for no limit, or "default" for the setting's.
        """
        if not ctx.policy.admin:
            raise Problem("Only an owner can change a budget.")
        if period not in (("day", "month", MEMBERS) if holder == EVERYONE else ("month",)):
            raise Problem("A person's budget is for a month; the shared one, a day or a month.")
        change: dict[str, float | None] = {}
        if (amount := amount.strip().lower()) in ("none", "off", "unlimited"):
            change, worded = {period: None}, "unlimited"
        elif amount in ("default", ""):
            worded = "the default"
        elif re.fullmatch(r"[0-9]{1,9}(\.[0-9]{0,9})?|\.[0-9]{1,9}", number := amount.strip("$")):
            change, worded = {period: float(number)}, _limit(float(number))
        else:
            raise Problem("Give dollars such as `10` or `2.50`, or else `none` or `default`.")
        budgets = self.agent.store.space(BUDGETS)
        whose = "the members" if period == MEMBERS else f"{await self._name(holder)} for a {period}"
        logged = audit.record(ctx, "admin", f"set the budget of {whose} to {worded}")
        while True:
            before = await budgets.get(holder)
            limits = {k: v for k, v in (before or {}).items() if k != period} | change
            guard = budgets.expect(holder, before)
            with suppress(Conflict):  # another owner has just set the other period
                await ctx.commit(guard, budgets.put(holder, limits), logged)
                return worded

    async def status(self, ctx: Context) -> str:
        month = await self.agent.store.space(month_of(today())).get(ctx.person) or {}
        return (
            f"**Cache:** {report.hit_rate(month)} hit rate for you this month; it "
            f"{report.saving(month)}. You spent {dollars(month.get('cost', 0))}."
        )


def _limit(amount: float) -> str:
    return f"${amount:.2f}" if round(amount, 2) == amount else dollars(amount)


def _worded(budget: Budget, name: str = "") -> str:
    head = f"**{name or budget.name.capitalize()}:** {dollars(budget.spent)} spent"
    if budget.limit is None:
        return f"{head}, with no limit."
    return f"{head} of {_limit(budget.limit)}. It starts again {budget.lifts}."


def _listed(by: str, table: Mapping[str, Counts]) -> str:
    lines = [
        f"- {escaped(name)}: {dollars(counts['cost'])} ({prompt_tokens(counts):,} tokens in, "
        f"{report.hit_rate(counts)} cached; {int(counts['output']):,} out)"
        for name, counts in list(table.items())[:MAX_LISTED]
    ]
    more = [f"- and {len(table) - MAX_LISTED} more"] if len(table) > MAX_LISTED else []
    return "\n".join([f"**By {by}**", "", *lines, *more])
