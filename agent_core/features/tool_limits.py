"""What a profile says of a tool also holds for the other ways of doing the same."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from agent_core.context import Ask, Context
from agent_core.errors import Problem, UpToThePerson
from agent_core.groups.reach import permit_sharing
from agent_core.turn.origin import Origin
from agent_core.turn.policy import Policy
from agent_core.util.language import N_, tr
from agent_core.util.tool_names import among

REFUSALS = {
    "schedule": N_("The profile that applies here allows no schedules."),
    "tell": N_("The profile that applies here allows no messages to others."),
    "remember": N_("The profile that applies here allows no new memories."),
    "delegate": N_("The profile that applies here allows no sub-agents."),
}


async def permit_as(ctx: Context, tool: str, action: str) -> None:
    """For a command that does the work of `tool`. Raises Problem."""
    if ctx.policy.faults:
        raise Problem(tr("A profile has a mistake, so I cannot answer until an owner mends it."))
    if not ctx.policy.allows(tool):
        raise Problem(tr(REFUSALS[tool]))
    why = Ask(tr("A profile has {tool} wait for approval.", tool=tool))
    if among(tool, ctx.policy.asks) and not await ctx.approved(action, why):
        raise UpToThePerson(tr("That was not approved, so nothing was done."))


class GroupLimits:
    """Holds what a direct chat changes in a group to the profiles that its person has there."""

    def __init__(self, policy_in: Callable[[Origin], Awaitable[Policy]]) -> None:
        self._policy_in = policy_in

    async def permit(
        self, ctx: Context, member: Origin, whom: str, text: str, *tools: str, shares: bool = True
    ) -> None:
        """Call before what would take `tools` in the group itself. Raises Problem."""
        there = await self._policy_in(member)
        for tool in tools:
            if not there.allows(tool):
                raise Problem(f"That group's profile does not allow {tool}, from here either.")
        if shares:  # first, since an approver reads the text
            await permit_sharing(ctx, whom, text)
        if not (waiting := [tool for tool in tools if among(tool, there.asks)]):
            return
        approvers = there.approvers
        if all(among(tool, ctx.policy.asks) for tool in waiting):  # those here have agreed
            approvers = tuple(by for by in approvers if by not in ctx.policy.approvers)
            if not approvers:
                return
        asking = replace(ctx, policy=replace(ctx.policy, approvers=approvers))
        why = Ask(tr("That group's profile has {tool} wait for approval.", tool=waiting[0]), whom)
        action = tr("{tool}\nin: {group}\ntext: {text}", tool=tools[0], group=whom, text=text)
        if not await asking.approved(action, why):
            raise UpToThePerson("This was not approved, and did not run. Do not try another way.")
