"""Going on in a thread without a mention, and saying whom an answer there is for."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NotRequired, TypedDict

from agent_core.context import Context
from agent_core.feature import Core, Feature, Sent, command
from agent_core.groups.group import OVERHEARD_SECONDS, Group
from agent_core.groups.transcript import Transcript
from agent_core.store import Op
from agent_core.turn.origin import Room
from agent_core.util.language import tr
from channels.base import IncomingMessage
from gateway.groups.platforms import Platforms, group_of


class Followed(TypedDict):
    """Who may go on in a thread."""

    account: str  # or "" for whoever first replies to a post of the assistant's
    at: float  # when they last called on the assistant
    commands_only: NotRequired[bool]  # they sent a command, and may confirm it


def followed_in(room: Room) -> str:
    return f"{room.thread} follows"


def follow(group: Group, room: Room, whom: Followed | None) -> Op:
    key = followed_in(room)
    return group.rooms.put(key, whom, OVERHEARD_SECONDS) if whom else group.rooms.delete(key)


def next_turn(followed: Followed, channel: str, talk: Sequence[IncomingMessage]) -> int | None:
    """Where the first follow-up is, else the talk's length. None if someone else writes first."""
    for place, message in enumerate(talk):
        if message.author == "person" and message.sent_at >= followed["at"]:
            if followed["account"] not in ("", f"{channel}:{message.sender}"):
                return None
            if not message.aside and (message.text[:1] == "/" or not followed.get("commands_only")):
                return place
    return len(talk)


class Following(Feature):
    def __init__(self, agent: Core, platforms: Platforms) -> None:
        super().__init__(agent)
        self._platforms = platforms

    async def after_turn(self, ctx: Context, question: str, answer: str) -> Iterable[Op]:
        """An answer that is parted from its question, and cannot point at it, names its asker."""
        if ctx.turn.asked and ctx.room.thread and not ctx.turn.opens_thread:
            channel, _ = await self._platforms.locate(ctx.room)
            if not channel.capabilities.replies:
                last = await Transcript(ctx.scope).newest(ctx.room.thread, 1)
                if last and last[0][0] not in ctx.turn.asked:
                    name = (await Group(ctx.scope).member(ctx.actor.account)).get("name", "")
                    ctx.turn.notifies = ctx.actor.account.partition(":")[2], name
        return ()

    async def after_post(self, ctx: Context, sent: Sent) -> Iterable[Op]:
        """A thread under a post of the assistant's replies to it."""
        if sent.said and sent.ids and not ctx.room.thread:
            channel, _ = await self._platforms.locate(ctx.room)
            if channel.capabilities.follows_threads:
                under = replace(ctx.room, thread=sent.ids[0])
                return [follow(Group(ctx.scope), under, Followed(account="", at=0))]
        return ()

    @command("leave", "In a thread: have me answer only when I am mentioned", repeatable=True)
    async def leave(self, ctx: Context, arguments: str) -> str:
        await ctx.commit(follow(group_of(ctx, "leave"), ctx.room, None))
        return tr("All right. Mention me when you want me here again.")
