"""Fills a transcript from a platform's history, with what was said while we did not hear it."""

import asyncio
import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypedDict

from agent_core.context import Context
from agent_core.groups.group import ABOUT, OVERHEARD_SECONDS, Group
from agent_core.groups.transcript import Transcript, key_at, moment_of, overheard
from agent_core.store import Conflict, Op
from channels.base import Address, Channel, ChannelError, IncomingMessage
from gateway.groups.posts import ERASED_AT, may_keep, post_of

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
    try:
        async with asyncio.timeout(MAX_SECONDS):
            end = began - SKEW
            async for page in channel.history(address):
                if not page:
                    continue
                news = await _take(ctx, channel.name, address, page, end)
                end, count = page[0].sent_at, count + len(page)
                if not news or (not address.thread and end < began - OVERHEARD_SECONDS):
                    whole = last["whole"] if last else True
                    break
                if count >= MAX_POSTS:
                    whole = False
                    break
    except (ChannelError, TimeoutError) as error:
        log.warning("A group's history on %s could not be read: %s", channel.name, error)
        return False
    await ctx.commit(
        group.rooms.put(name, Read(at=began, heard_since=listening, whole=whole), 86400)
    )
    return whole


async def _take(
    ctx: Context, channel: str, address: Address, page: Sequence[IncomingMessage], end: float
) -> bool:
    """Store a page that reaches up to the time `end`. False if we had all of it already."""
    while True:
        with suppress(Conflict):
            steps, news = await _plan(ctx, channel, address, page, end)
            await ctx.commit(*steps)
            return news


async def _plan(
    ctx: Context, channel: str, address: Address, page: Sequence[IncomingMessage], end: float
) -> tuple[list[Op], bool]:
    group, transcript, room = Group(ctx.scope), Transcript(ctx.scope), address.thread or ""
    about, known = await group.about(), await transcript.find([m.post for m in page])
    accounts = [*{f"{channel}:{message.sender}" for message in page}]
    members = dict(zip(accounts, await group.members.get_many(accounts), strict=True))
    erased = dict(
        zip(accounts, await ctx.scope.store.space(ERASED_AT).get_many(accounts), strict=True)
    )
    steps, authors = [group.about_space.expect(ABOUT, about)], dict[str, Any]()
    latest = min((*ctx.turn.asked, key_at(time.time())))
    for message in page:
        post = post_of(message, channel)
        if message.post in known:
            key, old = known[message.post]
            if overheard(old) and old["text"] != post["text"]:
                edited = old | {"text": post["text"], "edited": True}
                steps += [transcript.posts.expect(key, old), *transcript.put(key, edited)]
        # What was said to us or by us and is not stored was a command, or was erased, or private.
        elif not message.addressed and (message.author != "self" or message.post == room):
            recent = room or post["at"] > time.time() - OVERHEARD_SECONDS
            said = post["text"] or "files" in post
            if (
                recent
                and said
                and may_keep(post, about, members[post["account"]], erased[post["account"]])
            ):
                key = key_at(min(post["at"], moment_of(latest) - 0.001), message.post)
                steps += [transcript.ids.expect(message.post, None), *transcript.put(key, post)]
                authors[post["account"]] = post["kind"] == "heard" and post["name"]
    for account, name in authors.items():
        if name is not False:
            steps += group.enrol(account, members[account], name=name)
    there, first = {message.post for message in page}, page[0].sent_at
    for key, post in await transcript.newest(room, 2 * len(page), key_at(first), key_at(end)):
        theirs = post["kind"] not in ("answer", "told") and post["ids"]
        if theirs and first < post["at"] < end and there.isdisjoint(post["ids"]):
            steps += transcript.delete(key, post)  # it was deleted while we were away
    return steps, bool(authors) or not known
