"""Fills a transcript from a platform's history, with what was said while we did not hear it."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TypedDict

from agent_core.context import Context
from agent_core.groups.group import ABOUT, OVERHEARD_SECONDS, Group
from agent_core.groups.transcript import Row, Transcript, key_at, moment_of, overheard
from agent_core.store import Conflict, Op
from channels.base import Address, Channel, ChannelError, IncomingMessage
from gateway.groups.posts import ERASED_AT, is_empty, may_keep, post_of, text_of

log = logging.getLogger(__name__)

CONNECTED = "connected"  # by channel, when its listener last connected
MAX_POSTS, MAX_SECONDS = 1000, 10
SKEW = 5  # seconds by which the platform's clock may differ


class Read(TypedDict):
    """The last reading of a chat or thread."""

    at: float
    heard_since: bool  # we were reading along by then, so nothing later can have been missed
    whole: bool  # it was not cut short


async def read_back(ctx: Context, channel: Channel, address: Address, listening: bool) -> bool:
    """Returns whether the transcript now has all that the platform would give."""
    group, name = Group(ctx.scope), f"{address.thread or ''} read"
    last, connected = await ctx.scope.store.get_many(
        [(group.rooms.name, name), (CONNECTED, channel.name)]
    )
    if last and listening and last["heard_since"] and last["at"] > (connected or 0):
        return bool(last["whole"])
    began, count, whole = time.time(), 0, True
    reading = _Reading(ctx, channel.name, address.thread or "", last["at"] if last else 0)
    try:
        async with asyncio.timeout(MAX_SECONDS):
            async for page in channel.history(address):
                if page and not await reading.take(page):
                    whole = last["whole"] if last else True
                    break
                if (count := count + len(page)) >= MAX_POSTS:
                    whole = False
                    break
    except (ChannelError, TimeoutError) as error:
        log.warning("A group's history on %s could not be read: %s", channel.name, error)
        return False
    read = Read(at=began, heard_since=listening, whole=whole)
    await ctx.commit(group.rooms.put(name, read, 86400))
    return whole


class _Reading:
    """Takes a history's pages, from the newest to the oldest."""

    def __init__(self, ctx: Context, channel: str, room: str, last_read: float) -> None:
        self._last_read = last_read
        self._ctx, self._channel, self._room = ctx, channel, room
        self._group, self._transcript = Group(ctx.scope), Transcript(ctx.scope)
        self._before = min((*map(moment_of, ctx.turn.asked), time.time()))  # where the next sorts
        self._end = time.time() - SKEW  # up to when the next page reaches
        self._oldest = 0 if room else time.time() - OVERHEARD_SECONDS

    async def take(self, page: Sequence[IncomingMessage]) -> bool:
        """Whether an older page may be of use."""
        keys = {}
        for message in reversed(page):  # posts of the same millisecond must keep their order
            self._before = min(message.sent_at, self._before - 1e-5)
            keys[message.post] = key_at(self._before, message.post)
        while True:
            known = await self._transcript.find([*keys])
            added = await self._additions([m for m in page if m.post not in known], keys)
            with suppress(Conflict):
                await self._ctx.commit(*added, *await self._corrections(page, known))
                break
        self._end = page[0].sent_at
        all_known = known and not added and self._end < self._last_read
        return not all_known and self._end > self._oldest

    async def _additions(self, new: list[IncomingMessage], keys: dict[str, str]) -> list[Op]:
        """What was said to us or by us and is not stored was a command, or has been erased."""
        group, transcript = self._group, self._transcript
        theirs = [m for m in new if not (m.addressed or m.author == "self") or m.post == self._room]
        accounts = [*{f"{self._channel}:{message.sender}" for message in theirs}]
        members = dict(zip(accounts, await group.members.get_many(accounts), strict=True))
        erasures = await group.scope.store.space(ERASED_AT).get_many(accounts)
        erased, about = dict(zip(accounts, erasures, strict=True)), await group.about()
        steps, names = list[Op](), dict[str, str]()
        for message in theirs:
            post = post_of(message, self._channel)
            author, wanted = post["account"], post["at"] > self._oldest and not is_empty(post)
            wanted = wanted and not about.get("off")  # it may have been turned off meanwhile
            if wanted and may_keep(post, about, members[author], erased[author]):
                steps.append(transcript.ids.expect(message.post, None))
                steps += transcript.put(keys[message.post], post)
                names |= {author: post["name"]} if post["kind"] == "heard" else {}
        for account, name in names.items():
            steps += group.enrol(account, members[account], name=name)
        return steps and [group.about_space.expect(ABOUT, about), *steps]

    async def _corrections(
        self, page: Sequence[IncomingMessage], known: dict[str, Row]
    ) -> list[Op]:
        """For what was edited or deleted while we were away."""
        transcript, steps = self._transcript, list[Op]()
        for message in page:
            key, old = known.get(message.post, ("", None))
            if old and overheard(old) and old["text"] != text_of(message):
                edited = old | {"text": text_of(message), "edited": time.time()}
                steps += [transcript.posts.expect(key, old), *transcript.put(key, edited)]
        there, start, end = {message.post for message in page}, page[0].sent_at, self._end
        for key, post in await transcript.newest(self._room, 500, key_at(start), key_at(end)):
            theirs = post["kind"] not in ("answer", "told") and post["ids"]
            if theirs and start < post["at"] < end and there.isdisjoint(post["ids"]):
                steps += transcript.delete(key, post)
        return steps
