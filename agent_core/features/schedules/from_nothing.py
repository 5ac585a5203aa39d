"""A run that is given its task and nothing of its maker's: no conversation and no memories."""

import time
from collections.abc import Collection
from dataclasses import replace

from agent_core.catalog import AUTO, LOCAL
from agent_core.context import Context
from agent_core.feature import Core, Question
from agent_core.features.routing.router import Router
from agent_core.privacy.label import screen
from agent_core.util.language import english

WEB = ("web_search", "web_fetch")
#: The place of a run that has no tools but those. It holds nothing before or afterwards.
NOWHERE = "nowhere"


def without_privileges(ctx: Context) -> Context:
    withheld = ctx.policy.withheld + ctx.settings.owner_tools
    return replace(ctx, policy=replace(ctx.policy, privileged=False, withheld=withheld))


async def answer(
    agent: Core, router: Router, ctx: Context, question: Question, tools: Collection[str] = WEB
) -> str:
    """As a sub-agent, so that no feature adds what it knows."""
    choice = LOCAL if screen(ctx, question.text) else router.choice(ctx)
    usual = ctx.settings.main_model
    ctx.turn.model = router.nearest_allowed(ctx, usual) if choice == AUTO else choice
    scope = ctx.scope.at(NOWHERE) if set(tools) <= set(WEB) else ctx.scope
    # So that the instructions speak of no other tool.
    only = (*ctx.policy.only, tuple(name.lower() for name in tools))
    policy = replace(ctx.policy, personal=False, documents=(), only=only)
    bare = replace(ctx, policy=policy, scope=scope, prefs=ctx.prefs | {"folder": ""})
    notes = "\n".join(map(english, [ctx.day_and_time(time.time()), *question.notes]))
    try:
        task = f"<context>\n{notes}\n</context>\n{question.text}"
        return await agent.subagent(bare, "", task, tools=tools)
    finally:
        if scope.place == NOWHERE:
            agent.store.send(scope.drop())
