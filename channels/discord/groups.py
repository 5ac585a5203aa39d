"""What the REST API tells about a server's channel. It works in a process that does not listen."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial

from channels.base import Address, IncomingMessage, Place, PostGone
from channels.discord import permissions
from channels.discord.api import Api, Forbidden, NoMember
from channels.discord.members import Members
from channels.discord.reading import HIDDEN, Reader, locate
from channels.transport.payloads import Json, read_or_skip

PAGE = 100  # messages
FORUMS = (15, 16)  # the types of channel that hold nothing but threads


async def describe(api: Api, to: Address) -> Place:
    get = partial(api.call, "GET")
    channel, parent = await _with_parent(api, to.thread or to.chat)
    if not (server := channel.get("guild_id")):
        return Place()
    guild, app = await asyncio.gather(get(f"/guilds/{server}"), get("/applications/@me"))
    return Place(
        name=parent["name"],
        topic=parent.get("topic") or "",
        thread_title="" if channel is parent else channel["name"],
        community=guild["name"],
        within=[id for id in locate(channel, server)[1] if id != to.chat],
        blind=permissions.content_intent_fix(app),
    )


async def can_read(api: Api, members: Members, to: Address, user: str) -> bool:
    channel, parent = await _with_parent(api, to.chat)
    server = channel.get("guild_id")
    if not (server and (member := await members.fetch(api, server, user))):
        return False
    guild = await api.call("GET", f"/guilds/{server}")
    if not permissions.may_read(guild, parent, user, member["roles"]):
        return False
    if channel["type"] == permissions.PRIVATE_THREAD:
        try:
            await api.call("GET", f"/channels/{to.chat}/thread-members/{user}")
        except NoMember:
            return False
    return True


async def _with_parent(api: Api, id: str) -> tuple[Json, Json]:
    """A thread and the channel that it is in, or a channel twice."""
    channel = await api.call("GET", f"/channels/{id}")
    if channel["type"] not in permissions.THREAD_TYPES:
        return channel, channel
    return channel, await api.call("GET", f"/channels/{channel['parent_id']}")


async def page_before(api: Api, channel: str, later: list[Json]) -> list[Json]:
    """The messages before the page `later`, or else the newest. Each page runs oldest first."""
    query = {"limit": PAGE} | ({"before": later[0]["id"]} if later else {})
    return list(reversed(await api.call("GET", f"/channels/{channel}/messages", params=query)))


async def history(
    api: Api, members: Members, bot: str, to: Address
) -> AsyncIterator[list[IncomingMessage]]:
    channel = await api.call("GET", f"/channels/{to.thread or to.chat}")
    if not (server := channel.get("guild_id")):
        return
    names: dict[str, str] = {}
    reader, page, more = Reader(bot, server, names.get, members), list[Json](), True
    while more:
        page = await page_before(api, channel["id"], page)
        more = len(page) == PAGE
        if to.thread and not more:
            page = await _starter(api, to, page) + page
        if not page:
            return
        if not names and any(tag in repr(page) for tag in ("<@&", "<#")):
            names |= await _names(api, server, bot)
        await members.learn_nicknames(api, server, page)
        posts = (read_or_skip(reader.post, message, channel) for message in page)
        yield [post for post in posts if post and post.unreadable != HIDDEN]


async def _starter(api: Api, to: Address, oldest: list[Json]) -> list[Json]:
    """The message that a thread was opened under, which has its id. A forum post holds its own."""
    if any(message["id"] == to.thread for message in oldest):
        return []
    if (await api.call("GET", f"/channels/{to.chat}"))["type"] not in FORUMS:
        with suppress(PostGone, Forbidden):  # deleted, or the thread never had one
            return [await api.call("GET", f"/channels/{to.chat}/messages/{to.thread}")]
    return []


async def _names(api: Api, server: str, bot: str) -> dict[str, str]:
    """For `Reader.name_of`."""
    roles, channels = await asyncio.gather(
        api.call("GET", f"/guilds/{server}/roles"), api.call("GET", f"/guilds/{server}/channels")
    )
    own = {role["id"]: "" for role in roles if role.get("tags", {}).get("bot_id") == bot}
    return {each["id"]: each["name"] for each in roles + channels} | own
