"""`/allow`, by which an owner lets in everyone in a group, a server or a workspace."""

from agent_core import audit
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command
from agent_core.groups.group import About
from agent_core.turn.rights import look_again
from agent_core.util.text import escaped
from gateway.groups.consent import Consent, group_of, wish
from gateway.groups.platforms import Platforms
from gateway.identity.people import People

WHOLE = ("server", "workspace")


class Opening(Feature):
    def __init__(self, agent: Core, people: People, platforms: Platforms, consent: Consent) -> None:
        super().__init__(agent)
        self._people, self._platforms, self._consent = people, platforms, consent

    @command(
        "allow",
        "Open this group, or its `server` or `workspace`, to everyone in it; `off` closes it",
        owner=True,
        repeatable=True,
    )
    async def allow(self, ctx: Context, arguments: str) -> str:
        group_of(ctx, "allow")
        words, room = arguments.lower().split(), ctx.room
        kind = (await self._platforms.locate(room))[0].capabilities.community
        usage = "Send /allow to open this group, or `/allow off` to close it."
        usage += f" `/allow {kind}` opens the whole {kind}." * bool(kind)
        on = wish(" ".join(word for word in words if not (kind and word in WHOLE)), usage)
        about = (await self._consent.hearing(ctx, afresh=True)).about
        name, what = f"{room.channel}:{room.chat}", "this group"
        if whole := not set(WHOLE).isdisjoint(words):
            if not about.get("within"):
                raise Problem(f"I could not find out which {kind} this is. Please try again.")
            name, what = about["within"][0], f"the {kind} {escaped(about.get('community', ''))}"
        opened = self._people.communities
        await ctx.commit(
            opened.put(name, True) if on else opened.delete(name),
            look_again(),
            audit.record(ctx, "admin", f"allow {name} {'on' if on else 'off'}"),
        )
        now = await self._consent.hearing(ctx)
        if on:
            head = f"Everyone {f'in {what.strip()}' if whole else 'here'} may now talk to me."
            return f"{head}\n\n{self._consent.notice(now)}".strip()
        if still := await self._people.opens(now.about):
            return f"This group is still open to everyone, {self._why(still[0], about, kind)}"
        return (
            f"Now {what.strip()} is closed: I answer only people who were let in by name or role, "
            "and I do not read along here."
        )

    def _why(self, name: str, about: About, kind: str) -> str:
        if name in self._people.allowed:
            return f"because MINICLAW_ALLOW has `{name}`. Take that out, and restart me."
        if name == f"{about['channel']}:{about['chat']}":
            return "because it was opened by itself. `/allow off` closes it."
        if name == about["within"][0]:
            return f"because its whole {kind} is. `/allow {kind} off` closes that."
        return "because the channel that it belongs to is. Send `/allow off` there."
