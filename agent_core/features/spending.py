"""`/cost` and `/budget`. The ledger does the counting and the stopping."""

import re
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress

from agent_core import audit
from agent_core.billing import report
from agent_core.billing.ledger import (
    BUDGETS,
    EVERYONE,
    GROUP,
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
from agent_core.entries import HOST
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command
from agent_core.groups.labels import label_of, member_here
from agent_core.groups.names import account_named, group_name
from agent_core.store import Conflict
from agent_core.turn.origin import ACCOUNTS, LOCAL_OWNER
from agent_core.turn.policy import Policy
from agent_core.turn.profile import spelt
from agent_core.util.text import digest, escaped

MAX_LISTED = 31
USAGE = (
    "Set a person's month with `/budget telegram:42 10` (or a name, or `me`), a group's with "
    "`/budget 20` there, that of all members together "
    "with `/budget members 100`, and the whole installation's with `/budget day 5` or "
    "`/budget month 200`. In place of the dollars, `none` lifts a limit "
    "and `default` goes back to the setting."
)
_PERIODS = {"day": "day", "daily": "day", "month": "month", "monthly": "month"}
_GROUPS = (GROUP, "server", "workspace")
#: What is meant as an amount, even if it is a wrong one.
_AMOUNT = re.compile(r"(?i)none|off|unlimited|default|\W{0,2}[0-9][^:]*")


class Spending(Feature):
    def __init__(
        self, agent: Core, ledger: Ledger, policy_of: Callable[[str], Awaitable[Policy]]
    ) -> None:
        super().__init__(agent)
        self._ledger, self._policy_of = ledger, policy_of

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
        if ctx.policy.privileged:
            whose = "group" if asked[1] else "group, for everyone"
            tables[whose] = await self._by_group(ctx, await report.rows(self.agent.store, since))
        else:
            tables["group"] = await self._by_group(ctx, rows)
        total = dollars(summed(tables["day"].values()).get("cost", 0))
        head = f"{who} spent **{total}** {span}"
        if ctx.room.group:  # when and how much someone wrote in their DMs is not for a group
            return f"{head}. Send /cost in a direct message for the details."
        head += f", {dollars(tables['day'].get(today(), {}).get('cost', 0))} of it today (UTC)."
        tables["day"] = dict(reversed(list(tables["day"].items())))
        return "\n\n".join([head, *(_listed(by, table) for by, table in tables.items() if table)])

    async def _by_group(self, ctx: Context, rows: list[report.Row]) -> dict[str, Counts]:
        table: dict[str, Counts] = {}
        for group, counts in report.table(rows, "group").items():
            name = await group_name(ctx.scope, group) if len(table) < MAX_LISTED else ""
            table[f"{name} {group}".lstrip()] = counts
        return table

    @command(
        "budget",
        "Show your budget; owners set a person's, a group's or the installation's",
        personal=True,
    )
    async def budget(self, ctx: Context, arguments: str) -> str:
        if not (words := arguments.split()) or arguments.lower() == "status":
            return await self._show(ctx)
        if not ctx.policy.admin:
            raise Problem("Only an owner can change a budget. Send /budget alone to see yours.")
        *named, amount = words
        target = " ".join(named)
        if not _AMOUNT.fullmatch(amount) and words[0].lower() not in (*_PERIODS, *_GROUPS, MEMBERS):
            if not ctx.policy.privileged or named[:1] == ["me"] or ":" in target:
                raise Problem(USAGE)
            account, person = await self._person(ctx, arguments)
            theirs, *_ = await self._ledger.budgets(person, await self._policy_of(account))
            return _worded(theirs, escaped(account))
        if target.lower() == MEMBERS:
            holder, period, name = EVERYONE, MEMBERS, "The monthly budget of all members together"
        elif found := _PERIODS.get(target.lower()):
            holder, period, name = EVERYONE, found, f"The shared budget for a {found}"
        elif words[0].lower() in _GROUPS or not (target or ctx.turn.replied_to):
            return await self._set_for_group(ctx, named, amount)
        else:
            account, person = await self._person(ctx, target)
            now = await self.set_budget(ctx, person, "month", amount, account)
            cap = (await self._policy_of(account)).profile_budget
            return (
                f"The monthly budget of {await label_of(ctx, account)} is now {now}.{_capped(cap)}"
            )
        return f"{name} is now {await self.set_budget(ctx, holder, period, amount)}."

    async def _show(self, ctx: Context) -> str:
        own, *others = await self._ledger.budgets(ctx.person, ctx.policy, ctx.turn.groups)
        if ctx.policy.privileged:
            ceiling = self.agent.settings.turn_budget
            turn = f"One turn stops at ${ceiling:g}." if ceiling else "A turn has no ceiling."
            return "\n\n".join([*map(_worded, [own, *others]), turn, USAGE])
        lines = [_worded(own)]
        for budget in others:  # their sums tell what other people spend
            here = budget.holder == ctx.room.id
            if ctx.policy.admin and budget.period == GROUP and (here or budget.limit is not None):
                lines.append(_worded(budget, "" if here else "This server's monthly budget"))
            elif budget.limit is not None and budget.spent >= budget.limit:
                name = budget.name.capitalize()
                lines.append(f"{name} is used up until it starts again {budget.lifts}.")
        return "\n\n".join(lines)

    async def _set_for_group(self, ctx: Context, named: list[str], amount: str) -> str:
        groups, wide = ctx.turn.groups, bool(named) and named[0].lower() != GROUP
        if len(named) == 2 and not wide:
            group, name = spelt(named[1]), escaped(named[1])
            if not await self._ledger.knows(group):
                raise Problem("Nothing was spent in such a group this month. Send /budget there.")
        elif len(named) < 2 and len(groups) > wide:
            group, name = (groups[0], "this server") if wide else (groups[-1], "this group")
        else:
            raise Problem(USAGE)
        now = await self.set_budget(ctx, group, GROUP, amount)
        caps = (dollars for holder, dollars in ctx.policy.group_budgets if holder == group)
        return f"The monthly budget of {name} is now {now}.{_capped(min(caps, default=None))}"

    async def _person(self, ctx: Context, who: str) -> tuple[str, str]:
        """The account that is meant, and its person."""
        if who.lower() == "me":
            return ctx.actor.account, ctx.person
        if who.lower() == LOCAL_OWNER:
            return HOST.account, LOCAL_OWNER
        try:
            account = await account_named(ctx, who)
        except Problem as problem:
            raise Problem(f"{problem}\n\n{USAGE}") from None
        if record := await self.agent.store.space(ACCOUNTS).get(account):
            return account, record["person"]
        if await member_here(ctx, account):
            return account, digest(account)  # the person that the account will be given
        raise Problem(f"There is no such account; /people lists them. {USAGE}")

    async def _name(self, holder: str) -> str:
        if name := {EVERYONE: "everyone", LOCAL_OWNER: "the local owner"}.get(holder):
            return name
        async for account, record in self.agent.store.space(ACCOUNTS).scan():
            if record["person"] == holder:
                return account
        raise Problem("There is no such person.")

    async def set_budget(
        self, ctx: Context, holder: str, period: str, amount: str, account: str = ""
    ) -> str:
        """Set a person's "month", a GROUP's, or EVERYONE's "day", "month" or MEMBERS. Words it.

        `amount` is as typed: dollars, "none" for no limit, or "default" for the setting's.
        """
        if not ctx.policy.admin:
            raise Problem("Only an owner can change a budget.")
        if period not in (
            ("day", "month", MEMBERS)
            if holder == EVERYONE
            else (GROUP if ":" in holder else "month",)
        ):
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
        whose = {MEMBERS: "the members", GROUP: holder}.get(period)
        whose = whose or f"{account or await self._name(holder)} for a {period}"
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


def _capped(cap: float | None) -> str:
    return (
        ""
        if cap is None
        else f" Its profile's `budget` of {_limit(cap)} holds too, and the lower counts."
    )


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
