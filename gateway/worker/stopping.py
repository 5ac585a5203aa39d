"""`/stop`, beyond the asker's own turn, which admission has already ended."""

from dataclasses import replace

from agent_core import audit
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command
from agent_core.groups.names import Names
from agent_core.groups.transcript import Transcript
from agent_core.turn.origin import Origin
from agent_core.util.language import tr
from gateway.worker.stops import stop

MAX_LOOKED_AT = 2000  # posts


def means_others(ctx: Context, arguments: str) -> bool:
    return bool(ctx.room.group and ctx.policy.moderates and (arguments or ctx.turn.replied_to))


class Stopping(Feature):
    def __init__(self, agent: Core, names: Names) -> None:
        super().__init__(agent)
        self._names = names

    @command("stop", "Stop my answer to you", repeatable=True)
    async def stop(self, ctx: Context, arguments: str) -> str:
        if not means_others(ctx, arguments):
            if ctx.room.group and (arguments or ctx.turn.replied_to):
                raise Problem(tr("Only an owner or a moderator can stop my answers to others."))
            return tr("No answer was being written.")
        whose = "" if arguments.lower() == "all" else await self._names.account(ctx, arguments)
        lanes = {Origin(whose, ctx.room).lane} if whose else set()  # it may be a scheduled run
        for _, post in await Transcript(ctx.scope).posts.range(limit=MAX_LOOKED_AT, reverse=True):
            if post.get("state") in ("waiting", "running") and whose in ("", post["account"]):
                room = replace(ctx.room, thread=post["rooms"][0] or None)
                lanes.add(Origin(post["account"], room).lane)
        busy = [lane for lane in lanes - {ctx.origin.lane} if await self.agent.store.length(lane)]
        if not busy:
            return tr("No answer to anyone else was being written.")
        logged = audit.record(ctx, "admin", f"stop {whose or 'everyone'}")
        await ctx.commit(*(stop(lane, ctx.turn.id) for lane in busy), logged)
        return tr("Stopped.")
