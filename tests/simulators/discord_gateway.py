"""Simulated Discord, inbound half: guilds, channels, what people do, and the gateway websocket."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
import json
import re
import secrets
import time
import zlib
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any

from aiohttp import WSMsgType, web

from tests.simulators.chat import File, Platform, Post, Said

Json = dict[str, Any]

GUILDS, GUILD_MESSAGES, DIRECT_MESSAGES, MESSAGE_CONTENT = 1, 1 << 9, 1 << 12, 1 << 15
GUILD_MEMBERS = 1 << 1
PRIVILEGED = GUILD_MEMBERS | 1 << 8 | MESSAGE_CONTENT
ALL_INTENTS = (1 << 17) - 1 | 0b11 << 20 | 0b11 << 24
TEXT, DM, THREAD, PRIVATE_THREAD, FORUM = 0, 1, 11, 12, 15
THREAD_STARTER = 21  # a message's type
PERMISSIONS = "8"  # administrator
EVERYONES = str(1 << 10 | 1 << 11 | 1 << 16 | 1 << 38)  # view, send, read history, send in threads
VIEW, SEND, ATTACH, SEND_IN_THREADS = 1 << 10, 1 << 11, 1 << 15, 1 << 38
HISTORY = 1 << 16
FORWARD, HAS_SNAPSHOT = 1, 1 << 14
EPOCH_MS, JOINED = 1_420_070_400_000, "2020-01-01T00:00:00+00:00"
CODE = re.compile(r"```.+?```|``.+?``|`[^`]+`", re.DOTALL)
MENTION = re.compile(r"@(everyone|here)|<@!?(\d+)>|<@&(\d+)>")
USER_ID, DM_ID, GUILD_ID, CHANNEL_ID, ROLE_ID, APP_ID = range(1, 7)


def fixed_id(kind: int, number: int) -> str:
    """A snowflake that is the same in every run, so that it can go in a configuration."""
    return str(((kind + 2) * 10**10 + number) << 22)


def user_object(id: str, name: str, bot: bool = False) -> Json:
    user = {"id": id, "username": name, "global_name": None, "discriminator": "0", "avatar": None}
    return {**user, "bot": True} if bot else user


def member(*roles: str) -> Json:
    return {"roles": list(roles), "joined_at": JOINED, "deaf": False, "mute": False, "flags": 0}


def mentions(text: str) -> list[tuple[str, str]]:
    """The (allowed_mentions kind, target) of each mention outside code, without repeats."""
    found = MENTION.findall(CODE.sub(" ", text)) if "@" in text else []
    kinds = ("everyone", "users", "roles")
    return list(dict.fromkeys(x for row in found for x in zip(kinds, row, strict=True) if x[1]))


def compressor(kind: str) -> Callable[[bytes], bytes] | None:
    """One connection's compression stream; None if `kind` is unknown or not installed."""
    if kind == "zlib-stream":
        deflate = zlib.compressobj(1)
        return lambda data: deflate.compress(data) + deflate.flush(zlib.Z_SYNC_FLUSH)
    if kind == "zstd-stream":
        with contextlib.suppress(ImportError):  # Python 3.14 and later
            native = importlib.import_module("compression.zstd").ZstdCompressor()
            return lambda data: native.compress(data, native.FLUSH_BLOCK)
        with contextlib.suppress(ImportError):
            zstd = importlib.import_module("zstandard")
            stream = zstd.ZstdCompressor().compressobj()
            return lambda data: stream.compress(data) + stream.flush(zstd.COMPRESSOBJ_FLUSH_BLOCK)
    return None


BOT = user_object(fixed_id(APP_ID, 0), "simbot", bot=True)  # also the application's id


class Close(Exception):
    """Ends a gateway connection; the arguments are the close code and the reason."""


@dataclass(eq=False)
class Link:
    """One websocket. Frames go through a queue, so that they leave in sequence order."""

    transport: asyncio.Transport
    outbox: asyncio.Queue[str] = field(default_factory=asyncio.Queue)
    session: Session | None = None

    def send(self, op: int, data: object = None) -> None:
        self.outbox.put_nowait(json.dumps({"op": op, "d": data, "s": None, "t": None}))

    async def pump(self, ws: web.WebSocketResponse, pack: Callable[[bytes], bytes] | None) -> None:
        with contextlib.suppress(ConnectionError):
            while frame := await self.outbox.get():
                await (ws.send_bytes(pack(frame.encode())) if pack else ws.send_str(frame))


@dataclass(eq=False)
class Session:
    """Outlives its websocket for a while, collecting events for a RESUME."""

    id: str
    intents: int
    shard: Sequence[int]
    link: Link | None
    expires: float = 0.0
    seq: int = 0
    log: deque[str] = field(default_factory=lambda: deque(maxlen=10_000))

    def serves(self, guild: str | None) -> bool:
        return (int(guild or 0) >> 22) % self.shard[1] == self.shard[0]

    def emit(self, name: str, data: Json) -> None:
        self.seq += 1
        self.log.append(json.dumps({"op": 0, "t": name, "s": self.seq, "d": data}))
        if self.link:
            self.link.outbox.put_nowait(self.log[-1])


@dataclass(eq=False)
class Channel:
    data: Json
    messages: dict[str, Json] = field(default_factory=dict)
    order: list[int] = field(default_factory=list)  # ids of the history, ascending
    blocked: bool = False  # a DM whose person has blocked the bot
    invited: set[str] = field(default_factory=set)  # the members of a private thread

    @property
    def id(self) -> str:
        return self.data["id"]

    @property
    def guild(self) -> str | None:
        return self.data.get("guild_id")

    @property
    def chat(self) -> str:
        """A public thread counts as part of its parent channel's chat."""
        return self.data["parent_id"] if self.data["type"] == THREAD else self.id


class Gateway(Platform):
    """Each group is a guild with one text channel, made on first use."""

    def __init__(self, *, flood_limits: bool = True) -> None:
        super().__init__(flood_limits=flood_limits)
        self.token = "sim.discord.token"
        #: The developer portal's switches; when False, asking for such an intent closes with 4014.
        self.privileged_intents = True
        #: In seconds: between heartbeats, to resume a session, until an attachment URL expires.
        self.heartbeat_interval, self.resume_window, self.attachment_ttl = 41.25, 120.0, 86_400
        self.identifies = self.resumes = 0
        #: The bot's permissions by chat, where it is no administrator.
        self.permissions: dict[str, int] = {}
        #: What people are called in every server, by their number.
        self.nicknames: dict[int, str] = {}
        self._sessions: dict[str, Session] = {}
        self._links: set[Link] = set()
        self._users: dict[str, Json] = {BOT["id"]: BOT}
        self._guilds: dict[str, Json] = {}
        self._channels: dict[str, Channel] = {}
        self._roles: dict[tuple[str, str], list[str]] = {}  # by (guild, user id)
        self._files: dict[str, File] = {}
        self._deleted_channels: set[str] = set()
        self._last_id = 0

    @property
    def gateway_url(self) -> str:
        return self.url.replace("http", "ws", 1) + "/gateway"

    @property
    def connected(self) -> bool:
        return any(session.link for session in self._sessions.values())

    def user_id(self, user: int) -> str:
        return fixed_id(USER_ID, user)

    def guild_id(self, group: int) -> str:
        return fixed_id(GUILD_ID, group)

    def channel_id(self, group: int) -> str:
        return fixed_id(CHANNEL_ID, group)

    def role_mention(self, group: int) -> str:
        """What a person sends by picking the bot's role, which has the same name as the bot."""
        return f"<@&{fixed_id(ROLE_ID, group)}>"

    async def say(
        self,
        user: int,
        text: str,
        *,
        group: int | None = None,
        mention: bool = False,
        thread: Said | None = None,
        files: Sequence[File] = (),
        from_bot: bool = False,
        reply_to: Said | Post | None = None,
        embeds: Sequence[Json] = (),
        **fields: object,
    ) -> Said:
        """`reply_to` makes an inline reply that pings; so does `thread` in a DM.

        `fields` go into the message as they are, such as `poll`, `flags` or `webhook_id`.
        """
        author = self._person(user, from_bot)
        channel = self._channels[thread.chat] if thread else self._place(user, group)
        if thread and not channel.guild:
            reply_to = reply_to or thread
        elif thread and channel.data["type"] != PRIVATE_THREAD:
            root = thread.id if (at := thread.event["channel_id"]) == channel.id else at
            channel = self._channels.get(root) or self._open_thread(channel, root, "thread", author)
        text = f"<@{BOT['id']}> {text}".strip() if mention else text
        message = self._draft(channel, author, channel.messages[reply_to.id] if reply_to else None)
        message.update(content=text, attachments=[self._attach(channel, file) for file in files])
        message["embeds"] = [{"type": "rich"} | embed for embed in embeds]
        replied = [("users", message["referenced_message"]["author"]["id"])] if reply_to else []
        self._mention(message, mentions(text) + replied)
        return self._said(user, channel, message | fields)

    async def start_thread(
        self, user: int, group: int, title: str, text: str, *, private: bool = False
    ) -> Said:
        """A post in the server's forum, or a private thread. Returns its first message."""
        author, parent = self._person(user), self._place(user, group)
        if not private:
            data = parent.data | {"id": self._next_id(), "type": FORUM, "name": "help"}
            self._guilds[self.guild_id(group)]["channels"].append(data)
            self._channels[data["id"]] = parent = Channel(data)
            self._dispatch("CHANNEL_CREATE", data, parent.guild, GUILDS)
        kind = PRIVATE_THREAD if private else THREAD
        thread = self._open_thread(parent, self._next_id(), title, author, kind)
        message = self._draft(thread, author) | {"content": text}
        return self._said(user, thread, message if private else message | {"id": thread.id})

    async def archive(self, root: Said) -> None:
        """Archive the thread under a message."""
        thread = self._channels[root.id]
        thread.data["thread_metadata"]["archived"] = True
        self._guilds[thread.data["guild_id"]]["threads"].remove(thread.data)
        self._dispatch("THREAD_UPDATE", thread.data, thread.guild, GUILDS)

    async def add_bot(self, group: int, *, system_channel: bool = True, denied: int = 0) -> None:
        """Add the bot to a new server, in whose channel it lacks the permissions `denied`."""
        sessions, self._sessions = self._sessions, {}  # they hear of it once it is set up
        channel = self._place(0, group)
        if denied:
            self.deny(group, denied)
        self._sessions, guild = sessions, self._guilds[self.guild_id(group)]
        guild["system_channel_id"] = channel.id if system_channel else None
        self._dispatch("GUILD_CREATE", guild, channel.guild, GUILDS)

    async def outage(self, group: int) -> None:
        """A server is unavailable for a moment."""
        id = self.guild_id(group)
        self._dispatch("GUILD_DELETE", {"id": id, "unavailable": True}, id, GUILDS)
        self._dispatch("GUILD_CREATE", self._guilds[id] | {"unavailable": False}, id, GUILDS)

    def set_topic(self, group: int, topic: str) -> None:
        self._place(0, group).data["topic"] = topic

    def overwrite(self, group: int, id: str, allow: int = 0, deny: int = 0) -> None:
        """Set a role's or a member's permissions in the group's channel."""
        entry = {"id": id, "type": int(id in self._users), "allow": str(allow), "deny": str(deny)}
        self._place(0, group).data["permission_overwrites"].append(entry)

    async def set_embeds(self, said: Said, *embeds: Json) -> None:
        """Discord adds a link's preview, which leaves the time of editing as it was."""
        channel = self._channels[said.event["channel_id"]]
        channel.messages[said.id]["embeds"] = list(embeds)
        self._announce("MESSAGE_UPDATE", channel, channel.messages[said.id])

    async def purge(self, *messages: Said) -> None:
        """A moderator deletes several messages of one channel at once."""
        channel = self._channels[messages[0].event["channel_id"]]
        for said in messages:
            channel.order.remove(int(channel.messages.pop(said.id)["id"]))
        event = {"ids": [said.id for said in messages], "channel_id": channel.id}
        event["guild_id"] = channel.guild
        self._dispatch("MESSAGE_DELETE_BULK", event, channel.guild, GUILD_MESSAGES)

    async def delete_channel(self, group: int) -> None:
        channel = self._channels.pop(self.channel_id(group))
        self._deleted_channels.add(channel.id)
        self._dispatch("CHANNEL_DELETE", channel.data, channel.guild, GUILDS)

    async def edit(self, said: Said, text: str) -> None:
        channel = self._channels[said.event["channel_id"]]
        message = channel.messages[said.id]
        message.update(content=text, edited_timestamp=datetime.now(UTC).isoformat())
        replied = message.get("referenced_message")
        pinged = [("users", replied["author"]["id"])] if replied else []
        self._mention(message, mentions(text) + pinged)
        self._announce("MESSAGE_UPDATE", channel, message)

    async def delete(self, said: Said) -> None:
        self._remove(self._channels[said.event["channel_id"]], said.id)

    async def forward(
        self,
        user: int,
        text: str,
        author_name: str,
        *,
        group: int | None = None,
        files: Sequence[File] = (),
    ) -> Said:
        channel, person = self._place(user, group), self._person(user)
        source, message = self._draft(channel, person), self._draft(channel, person)
        left_out = ("id", "channel_id", "author", "tts", "pinned", "mention_everyone")
        snapshot = {k: v for k, v in source.items() if k not in left_out} | {"content": text}
        snapshot["attachments"] = [self._attach(channel, file) for file in files]
        reference = {"type": FORWARD, "message_id": source["id"], "channel_id": self._next_id()}
        message |= {"message_reference": reference, "flags": HAS_SNAPSHOT}
        return self._said(user, channel, message | {"message_snapshots": [{"message": snapshot}]})

    async def leave(self, user: int, group: int) -> None:
        guild, person = self.guild_id(group), self._person(user)
        self.members[self._place(user, group).chat].discard(user)
        self._roles.pop((guild, person["id"]), None)
        event = {"guild_id": guild, "user": person}
        self._dispatch("GUILD_MEMBER_REMOVE", event, guild, GUILD_MEMBERS)

    async def delete_thread(self, root: Said) -> None:
        """Delete the thread under a message."""
        thread = self._channels.pop(root.id)
        self._deleted_channels.add(thread.id)
        self._guilds[thread.data["guild_id"]]["threads"].remove(thread.data)
        self._dispatch("THREAD_DELETE", thread.data, thread.guild, GUILDS)

    async def block(self, user: int) -> None:
        """A person blocks the bot."""
        self._place(user, None).blocked = True

    def deny(self, group: int, permission: int) -> None:
        """Leave the bot an ordinary member's permissions in the group's channel, less this one."""
        channel, guild = self._place(0, group), self.guild_id(group)
        self.permissions[channel.chat] = (int(EVERYONES) | ATTACH) & ~permission
        role = self._guilds[guild]["roles"][1]
        role["permissions"] = str(ATTACH)
        overwrite = {"id": role["id"], "type": 0, "allow": "0", "deny": str(permission)}
        channel.data["permission_overwrites"] = [overwrite]
        self._dispatch("GUILD_ROLE_UPDATE", {"guild_id": guild, "role": role}, guild, GUILDS)
        self._dispatch("CHANNEL_UPDATE", channel.data, guild, GUILDS)

    def embed_picture(self, file: File) -> Json:
        """An embed's `image`. Discord serves a copy, and `url` is whatever the author wrote."""
        copy = self._attach(Channel({"id": "external"}), file)["url"]
        return {"url": f"{self.url}/elsewhere/{file.name}", "proxy_url": copy}

    async def give_role(self, user: int, group: int, name: str) -> str:
        """Give a person a role, which is made on first use, and return its id."""
        self.members[self._place(user, group).chat].add(user)
        guild, where = self.guild_id(group), {"guild_id": self.guild_id(group)}
        roles = self._guilds[guild]["roles"]
        if not (role := next((each for each in roles if each["name"] == name), None)):
            role = {"id": self._next_id(), "name": name, "permissions": "0", "position": 1}
            roles.append(role)
            self._dispatch("GUILD_ROLE_CREATE", where | {"role": role}, guild, GUILDS)
        self._roles.setdefault((guild, self.user_id(user)), []).append(role["id"])
        event = where | self._member(guild, self._person(user))
        self._dispatch("GUILD_MEMBER_UPDATE", event, guild, GUILD_MEMBERS)
        return role["id"]

    async def redeliver(self, said: Said) -> None:
        channel = self._channels[said.event["channel_id"]]
        self._announce("MESSAGE_CREATE", channel, channel.messages[said.id])

    async def drop_connections(self) -> None:
        for link in list(self._links):
            self._detach(link)
            link.transport.abort()

    async def expire_sessions(self) -> None:
        """Drop the connections and refuse their RESUME: what happens meanwhile is lost."""
        await self.drop_connections()
        self._sessions.clear()

    def _next_id(self) -> str:
        self._last_id = max(self._last_id + 1, (int(time.time() * 1000) - EPOCH_MS) << 22)
        return str(self._last_id)

    def _person(self, user: int, bot: bool = False) -> Json:
        id = self.user_id(user)
        self._users[id] = user_object(id, f"user{user}", bot)
        self._users[id]["global_name"] = self.names.get(user)
        return self._users[id]

    def _member(self, guild: str, user: Json) -> Json:
        nick = {self.user_id(n): name for n, name in self.nicknames.items()}.get(user["id"])
        return member(*self._roles.get((guild, user["id"]), ())) | {"user": user, "nick": nick}

    def _roster(self, guild: str) -> dict[str, Json]:
        """A guild's members by id, the bot first."""
        people = sorted(self.members[self._guilds[guild]["channels"][0]["id"]])
        users = [BOT, *(self._users[self.user_id(user)] for user in people)]
        return {user["id"]: self._member(guild, user) for user in users}

    def _place(self, user: int, group: int | None) -> Channel:
        """The DM with `user`, or the text channel of `group`."""
        id = fixed_id(DM_ID, user) if group is None else self.channel_id(group)
        if id in self._channels:
            return self._channels[id]
        if group is None:
            data: Json = {"id": id, "type": DM, "recipients": [self._person(user)]}
        else:
            guild, role = self.guild_id(group), fixed_id(ROLE_ID, group)
            data = {"id": id, "type": TEXT, "guild_id": guild, "name": "general", "position": 0}
            data["permission_overwrites"] = []
            own = {"id": role, "name": BOT["username"], "permissions": PERMISSIONS, "position": 1}
            own |= {"managed": True, "tags": {"bot_id": BOT["id"]}}
            info = {"id": guild, "name": f"group{group}", "owner_id": self.user_id(0)}
            info |= {"channels": [data], "threads": [], "member_count": 2, "joined_at": JOINED}
            info |= {"roles": [{"id": guild, "name": "@everyone", "permissions": EVERYONES}, own]}
            self._roles[guild, BOT["id"]] = [role]
            self._guilds[guild] = info | {"members": [self._member(guild, BOT)]}
            self._dispatch("GUILD_CREATE", self._guilds[guild], guild, GUILDS)
        self._channels[id] = Channel(data)
        return self._channels[id]

    def _open_thread(
        self, parent: Channel, id: str, name: str, owner: Json, kind: int = THREAD
    ) -> Channel:
        data = {"id": id, "type": kind, "guild_id": parent.guild, "parent_id": parent.id}
        data |= {"name": name, "owner_id": owner["id"], "message_count": 0, "member_count": 1}
        state = {"archived": False, "auto_archive_duration": 1440, "archive_timestamp": JOINED}
        data["thread_metadata"] = state
        self._guilds[parent.data["guild_id"]]["threads"].append(data)
        self._channels[id] = Channel(data)
        self._dispatch("THREAD_CREATE", data | {"newly_created": True}, parent.guild, GUILDS)
        if id in parent.messages:  # the thread begins with an empty pointer to that message
            pointer = self._draft(self._channels[id], owner) | {"type": THREAD_STARTER}
            pointer["message_reference"] = {"message_id": id, "channel_id": parent.id}
            self._publish(self._channels[id], pointer)
        return self._channels[id]

    def _attach(self, channel: Channel, file: File) -> Json:
        id = self._next_id()
        self._files[id] = file
        about = {"filename": file.name, "size": len(file.data), "content_type": file.media_type}
        name = re.sub(r"[^\w.-]", "_", file.name)
        return about | {"id": id, "url": f"{self.url}/attachments/{channel.id}/{id}/{name}"}

    def _draft(self, channel: Channel, author: Json, replied: Json | None = None) -> Json:
        message = {"id": self._next_id(), "channel_id": channel.id, "author": author, "type": 0}
        message |= {"timestamp": datetime.now(UTC).isoformat(), "edited_timestamp": None}
        message |= {"content": "", "attachments": [], "embeds": [], "components": [], "flags": 0}
        message |= {"tts": False, "pinned": False}
        self._mention(message, [])
        if replied:
            message["message_reference"] = {"message_id": replied["id"], "channel_id": channel.id}
            replied = {k: v for k, v in replied.items() if k != "referenced_message"}
            message |= {"type": 19, "referenced_message": replied}
        return message

    def _mention(self, message: Json, found: list[tuple[str, str]]) -> None:
        users = dict.fromkeys(id for kind, id in found if kind == "users")
        message["mentions"] = [self._users[id] for id in users if id in self._users]
        message["mention_roles"] = [id for kind, id in found if kind == "roles"]
        message["mention_everyone"] = any(kind == "everyone" for kind, _ in found)

    def _publish(self, channel: Channel, message: Json) -> None:
        channel.messages[message["id"]] = message
        channel.order.append(int(message["id"]))
        self._announce("MESSAGE_CREATE", channel, message)

    def _said(self, user: int, channel: Channel, message: Json) -> Said:
        if channel.guild:
            self.members[self._guilds[channel.guild]["channels"][0]["id"]].add(user)
            channel.invited.add(self.user_id(user))
        self._publish(channel, message)
        return Said(channel.chat, message["id"], time.monotonic(), self._event(channel, message))

    def _remove(self, channel: Channel, id: str) -> None:
        del channel.messages[id]
        del channel.order[bisect_left(channel.order, int(id))]
        event = {"id": id, "channel_id": channel.id}
        event |= {"guild_id": channel.guild} if channel.guild else {}
        intent = GUILD_MESSAGES if channel.guild else DIRECT_MESSAGES
        self._dispatch("MESSAGE_DELETE", event, channel.guild, intent)

    def _view(self, channel: Channel, message: Json, content: bool = True) -> Json:
        """A message as a bot with or without MESSAGE_CONTENT gets it, its URLs freshly signed."""
        view = dict(message)
        if channel.guild and not content and BOT not in (view["author"], *view["mentions"]):
            blank = {"content": "", "attachments": [], "embeds": [], "components": []}
            view |= blank
            view.pop("poll", None)
            if snapshots := view.get("message_snapshots"):
                view["message_snapshots"] = [{"message": s["message"] | blank} for s in snapshots]
        view = self._signed(view)
        if snapshots := view.get("message_snapshots"):
            view["message_snapshots"] = [{"message": self._signed(s["message"])} for s in snapshots]
        if "referenced_message" in view:  # as it stands now: null once it is deleted
            replied = dict(channel.messages.get(view["referenced_message"]["id"], {}))
            replied.pop("referenced_message", None)
            view["referenced_message"] = self._view(channel, replied, content) if replied else None
        return view

    def _signed(self, message: Json) -> Json:
        if not message["attachments"]:
            return message
        now = int(time.time())
        tail = f"?ex={now + self.attachment_ttl:x}&is={now:x}&hm={secrets.token_hex(32)}&"
        urls = ((each, each["url"] + tail) for each in message["attachments"])
        return message | {"attachments": [each | {"url": u, "proxy_url": u} for each, u in urls]}

    def _event(self, channel: Channel, message: Json, content: bool = True) -> Json:
        event = self._view(channel, message, content)
        if channel.guild:
            event["guild_id"] = channel.guild
            if "webhook_id" not in message:
                event["member"] = self._member(channel.guild, message["author"])
                del event["member"]["user"]
        return event

    def _listeners(self, guild: str | None, intent: int) -> list[Session]:
        now = time.monotonic()
        self._sessions = {id: s for id, s in self._sessions.items() if s.link or s.expires > now}
        wanting = (s for s in self._sessions.values() if s.intents & intent == intent)
        return [session for session in wanting if session.serves(guild)]

    def _dispatch(self, name: str, data: Json, guild: str | None, intent: int = 0) -> None:
        for session in self._listeners(guild, intent):
            session.emit(name, data)

    def _announce(self, name: str, channel: Channel, message: Json) -> None:
        intent = GUILD_MESSAGES if channel.guild else DIRECT_MESSAGES
        for s in self._listeners(channel.guild, intent):
            s.emit(name, self._event(channel, message, bool(s.intents & MESSAGE_CONTENT)))

    async def _socket(self, request: web.Request) -> web.WebSocketResponse:
        ws = web.WebSocketResponse(compress=False, autoclose=False, timeout=1)
        await ws.prepare(request)
        assert request.transport
        link, kind = Link(request.transport), request.query.get("compress", "")
        pack = compressor(kind)
        pump = asyncio.create_task(link.pump(ws, pack))
        self._links.add(link)
        try:
            if request.query.get("v") not in ("9", "10"):
                raise Close(4012, "Invalid API version.")
            if request.query.get("encoding", "json") != "json" or (kind and not pack):
                self.unsupported.append(f"gateway ?{request.query_string}")
                raise Close(4002, "Error while decoding payload.")
            link.send(10, {"heartbeat_interval": int(self.heartbeat_interval * 1000)})
            await self._listen(ws, link)
            await ws.close()
        except Close as close:
            code, reason = close.args
            self.violations.append(f"gateway: {code} {reason}")
            self._detach(link)
            await ws.close(code=code, message=reason.encode())
        finally:
            self._detach(link)
            pump.cancel()
        return ws

    def _detach(self, link: Link) -> None:
        self._links.discard(link)
        if link.session and link.session.link is link:
            link.session.link, link.session.expires = None, time.monotonic() + self.resume_window

    async def _listen(self, ws: web.WebSocketResponse, link: Link) -> None:
        beat = time.monotonic()
        while True:
            try:
                left = beat + 1.5 * self.heartbeat_interval - time.monotonic()
                frame = await ws.receive(max(left, 0.001))
            except TimeoutError:
                raise Close(4000, "No heartbeat.") from None
            if frame.type is not WSMsgType.TEXT:
                if frame.type is WSMsgType.CLOSE and frame.data in (1000, 1001) and link.session:
                    self._sessions.pop(link.session.id, None)
                return
            try:
                if len(frame.data.encode()) > 4096:
                    raise ValueError("too long")
                packet = json.loads(frame.data)
                if packet["op"] == 1:
                    beat = time.monotonic()
                    link.send(11)
                else:
                    self._command(link, packet["op"], packet["d"])
            except (ValueError, KeyError, TypeError, AttributeError):
                raise Close(4002, "Error while decoding payload.") from None

    def _command(self, link: Link, op: int, data: Json) -> None:
        if op in (2, 6):
            if link.session:
                raise Close(4005, "Already authenticated.")
            if data["token"].removeprefix("Bot ") != self.token:
                raise Close(4004, "Authentication failed.")
            (self._identify if op == 2 else self._resume)(link, data)
        elif not link.session:
            raise Close(4003, "Not authenticated.")
        elif op == 8:
            chunk = {"guild_id": str(data["guild_id"]), "chunk_index": 0, "chunk_count": 1}
            roster, ids = self._roster(chunk["guild_id"]), data.get("user_ids")
            wanted = map(str, ids if isinstance(ids, list) else [ids]) if ids else roster
            chunk |= {"members": [roster[id] for id in wanted if id in roster]}
            link.session.emit("GUILD_MEMBERS_CHUNK", chunk | {"nonce": data.get("nonce")})
        elif op in (4, 31, 43):
            self.unsupported.append(f"gateway op {op}")
        elif op != 3:  # presence updates are accepted and ignored
            raise Close(4001, "Unknown opcode.")

    def _identify(self, link: Link, data: Json) -> None:
        intents, shard = data.get("intents"), data.get("shard", [0, 1])
        if not isinstance(intents, int) or intents & ~ALL_INTENTS:
            raise Close(4013, "Invalid intent(s).")
        if intents & PRIVILEGED and not self.privileged_intents:
            raise Close(4014, "Disallowed intent(s).")
        if len(shard) != 2 or not 0 <= shard[0] < shard[1]:
            raise Close(4010, "Invalid shard.")
        self.identifies += 1
        session = link.session = Session(secrets.token_hex(16), intents, shard, link)
        self._sessions[session.id] = session
        guilds = [guild for id, guild in self._guilds.items() if session.serves(id)]
        ready = {"v": 10, "user": BOT, "session_id": session.id, "shard": shard}
        ready |= {"guilds": [{"id": guild["id"], "unavailable": True} for guild in guilds]}
        ready |= {"application": {"id": BOT["id"], "flags": 0}}
        session.emit("READY", ready | {"resume_gateway_url": self.gateway_url})
        for guild in guilds if intents & GUILDS else ():
            session.emit("GUILD_CREATE", guild | {"unavailable": False})

    def _resume(self, link: Link, data: Json) -> None:
        session = self._sessions.get(data["session_id"])
        if not session or not (session.link or session.expires > time.monotonic()):
            return link.send(9, False)
        missed = session.seq - (data["seq"] or 0)
        if missed < 0:
            raise Close(4007, "Invalid seq.")
        if missed > len(session.log):
            return link.send(9, False)
        if session.link:
            session.link.transport.abort()
        self.resumes += 1
        session.link, link.session = link, session
        for frame in islice(session.log, len(session.log) - missed, None):
            link.outbox.put_nowait(frame)
        session.emit("RESUMED", {})
        return None
