"""What reaches a Slack app: delivery by socket or HTTP, and the workspace behind the events."""

from __future__ import annotations

import asyncio
import hmac
import json
import re
import time
from abc import abstractmethod
from bisect import bisect_left
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
from aiohttp import WSMsgType, web

from tests.simulators.chat import File, Platform, Post, Said

Json = dict[str, Any]

TEAM, APP, BOT, BOT_USER = "T0SIMTEAM01", "A0SIMAPP001", "B0SIMBOT001", "U0SIMBOT001"
OTHER_TEAM, SIGNING_SECRET = "T0OTHERTEAM", "signing-not-a-secret"
AS_BOT = {"user": BOT_USER, "bot_id": BOT, "app_id": APP}
BUILT_IN_COMMANDS = re.compile(
    "/(away|collapse|dnd|expand|feed|join|leave|me|msg|mute|open|pro|remind|search|shortcuts"
    "|shrug|status|topic|who)"
)
_TYPED = re.compile(
    r"(?P<ref><[@#][UC][A-Z0-9]{8,}>)|\[(?P<label>[^\]\n]+)\]\((?P<href>https?://[^\s)<>|]+)\)"
    r"|(?P<url>https?://[^\s<>|]*[^\s<>|.,;:!?)])|[&<>]"
)


def encode(typed: str) -> str:
    """Typed text as an app receives it. `<@U..>` is a mention, `[label](url)` a named link."""

    def one(m: re.Match[str]) -> str:
        if m["ref"]:
            return m["ref"]
        raw = f"{m['href']}|{m['label']}" if m["href"] else m[0]
        safe = raw.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
        return f"<{safe}>" if m["href"] or m["url"] else safe

    return _TYPED.sub(one, typed)


def pasted_table(*rows: Sequence[str]) -> Json:
    """The attachment that cells pasted from a spreadsheet become."""
    cells = [[{"type": "raw_text", "text": cell} for cell in row] for row in rows]
    return {"fallback": "[no preview available]", "blocks": [{"type": "table", "rows": cells}]}


def signed(body: str, secret: str = SIGNING_SECRET, age: int = 0) -> dict[str, str]:
    """The headers of a request from Slack."""
    at = str(int(time.time()) - age)
    digest = hmac.new(secret.encode(), f"v0:{at}:{body}".encode(), "sha256").hexdigest()
    kind = "json" if body.startswith("{") else "x-www-form-urlencoded"
    headers = {"X-Slack-Request-Timestamp": at, "X-Slack-Signature": f"v0={digest}"}
    return headers | {"Content-Type": f"application/{kind}"}


@dataclass(eq=False)
class Link:
    request: web.Request
    outbox: asyncio.Queue[str] = field(default_factory=asyncio.Queue)


@dataclass
class Envelope:
    id: str
    type: str
    payload: Json
    attempt: int = 0
    on_reply: Callable[[Json], object] | None = None
    born: float = field(default_factory=time.monotonic)


@dataclass
class Hook:
    """What a response_url stands for; `post` is the message whose button was pressed."""

    chat: str
    user: str
    post: Post | None = None
    uses: int = 0
    born: float = field(default_factory=time.monotonic)


class SocketMode(Platform):
    """Hands each envelope to one connection, and repeats events until they are acknowledged."""

    def __init__(self, *, flood_limits: bool = True) -> None:
        super().__init__(flood_limits=flood_limits)
        self.ack_timeout = 3.0
        #: The pause before each retry. Slack's own are about 0, 60 and 300 seconds.
        self.retry_delays: Sequence[float] = (0.0, 1.0, 5.0)
        #: With nobody connected, an event is offered this often until it is this old.
        self.offline_delay, self.offline_window = 1.0, 360.0
        #: How many deliveries were not acknowledged in time.
        self.missed_acks = 0
        #: Payloads that Slack gave up on.
        self.lost: list[Json] = []
        #: When set, payloads are posted there, and no socket gets them.
        self.request_url = ""
        self._requests: set[asyncio.Task[None]] = set()
        self._serial = count(1)
        self._tickets: set[str] = set()
        self._links: deque[Link] = deque()  # those that are given envelopes
        self._open: set[Link] = set()  # those, and the ones that were told to go
        self._pending: dict[str, tuple[Envelope, asyncio.TimerHandle]] = {}

    @property
    def connected(self) -> bool:
        return bool(self._links)

    @property
    def connections(self) -> int:
        return len(self._links)

    @property
    def unacked(self) -> int:
        """How many envelopes still wait for an acknowledgement or a retry."""
        return len(self._pending)

    async def drop_connections(self) -> None:
        self._links.clear()
        while self._open:
            if transport := self._open.pop().request.transport:
                transport.abort()

    async def expire_sessions(self) -> None:
        await self.drop_connections()
        for envelope, timer in list(self._pending.values()):
            timer.cancel()
            self._give_up(envelope)

    async def refresh(self, reason: str = "refresh_requested") -> None:
        """Ask every connection to move, as Slack does now and then; they get nothing more."""
        while self._links:
            self._links.pop().outbox.put_nowait(
                json.dumps({"type": "disconnect", "reason": reason})
            )

    async def __aexit__(self, *exc: object) -> None:
        await self.drop_connections()
        for request in self._requests:
            request.cancel()
        await super().__aexit__(*exc)
        for _, timer in self._pending.values():
            timer.cancel()

    async def _socket(self, request: web.Request) -> web.StreamResponse:
        if (ticket := request.query.get("ticket", "")) not in self._tickets:
            self.violations.append("socket: the URL is unknown or was used before")
            return web.Response(status=401)
        self._tickets.remove(ticket)
        ws = web.WebSocketResponse(compress=False)
        await ws.prepare(request)
        if len(self._open) >= 10:
            self.violations.append("socket: more than 10 connections")
            await ws.send_json({"type": "disconnect", "reason": "too_many_websockets"})
            return ws
        link = Link(request)
        self._open.add(link)
        self._links.append(link)
        hello = {"num_connections": len(self._open), "connection_info": {"app_id": APP}}
        link.outbox.put_nowait(json.dumps({"type": "hello", **hello}))

        async def write() -> None:
            try:
                while True:
                    await ws.send_str(await link.outbox.get())
            except ConnectionError:
                return  # whatever was not sent runs into its ack timeout

        writer = asyncio.create_task(write())
        try:
            async for frame in ws:
                if frame.type is WSMsgType.TEXT:
                    self._ack(frame.data)
        finally:
            writer.cancel()
            self._open.discard(link)
            if link in self._links:
                self._links.remove(link)
        return ws

    def _ack(self, frame: str) -> None:
        try:
            ack = json.loads(frame)
            waiting = self._pending.pop(ack["envelope_id"], None)
        except (ValueError, KeyError, TypeError):
            self.violations.append(f"socket: not an acknowledgement: {frame[:80]}")
            return
        if waiting:
            envelope, timer = waiting
            timer.cancel()
            if envelope.on_reply and ack.get("payload"):
                envelope.on_reply(ack["payload"])

    def _deliver(self, kind: str, payload: Json, **more: Any) -> None:
        self._offer(Envelope(f"envelope-{next(self._serial)}", kind, payload, **more))

    def _later(self, delay: float, step: Callable[..., None], env: Envelope, *args: object) -> None:
        self._pending[env.id] = env, asyncio.get_running_loop().call_later(delay, step, env, *args)

    def _offer(self, env: Envelope) -> None:
        is_event = env.type == "events_api"
        if self.request_url:
            self._requests.add(request := asyncio.create_task(self._request(env)))
            request.add_done_callback(self._requests.discard)
            self._later(self.ack_timeout, self._overdue, env, None)
        elif self._links:
            frame = {"envelope_id": env.id, "type": env.type, "payload": env.payload}
            extra: Json = {"accepts_response_payload": env.on_reply is not None}
            if is_event:
                extra |= {"retry_attempt": env.attempt}
                extra |= {"retry_reason": "timeout" if env.attempt else ""}
            self._links.rotate()
            self._links[0].outbox.put_nowait(json.dumps(frame | extra))
            self._later(self.ack_timeout, self._overdue, env, self._links[0])
        elif is_event and time.monotonic() - env.born < self.offline_window:
            env.attempt = max(env.attempt, 1)
            self._later(self.offline_delay, self._offer, env)
        else:
            self._give_up(env)

    async def _request(self, env: Envelope) -> None:
        """Events come as JSON, commands as a form, and presses as JSON in a form."""
        body = json.dumps(env.payload)
        if env.type != "events_api":
            body = urlencode({"payload": body} if env.type == "interactive" else env.payload)
        options = {"headers": signed(body), "timeout": aiohttp.ClientTimeout(self.ack_timeout)}
        try:
            async with aiohttp.request("POST", self.request_url, data=body, **options) as response:
                text = await response.text()
        except (aiohttp.ClientError, TimeoutError):
            return
        if response.status == 200:
            is_json = response.content_type == "application/json"
            reply = text and (json.loads(text) if is_json else {"text": text})
            self._ack(json.dumps({"envelope_id": env.id, "payload": reply}))

    def _overdue(self, env: Envelope, link: Link | None) -> None:
        self.missed_acks += 1
        if env.type == "events_api" and env.attempt < len(self.retry_delays):
            env.attempt += 1
            self._later(self.retry_delays[env.attempt - 1], self._offer, env)
            return
        if link in self._open:
            self.violations.append(f"socket: an envelope of type {env.type} was never acknowledged")
        self._give_up(env)

    def _give_up(self, env: Envelope) -> None:
        self._pending.pop(env.id, None)
        self.lost.append(env.payload)


class Workspace(SocketMode):
    """The conversations, and what people do in them. Nothing here waits for the bot."""

    def __init__(self, *, flood_limits: bool = True) -> None:
        super().__init__(flood_limits=flood_limits)
        #: When true, app_mention comes first and without `files`, and file_share without `team`.
        self.thin_events = False
        #: The types and subtypes of event that the app is not sent.
        self.unsubscribed: set[str] = set()
        #: The slash commands that Slack showed in their chat. It hides the others.
        self.shown_commands: list[str] = []
        #: People of another workspace, who share the channels through Slack Connect.
        self.outsiders: set[int] = set()
        #: The time zones of those who are not in UTC.
        self.zones: dict[int, str] = {}
        #: What conversations.info says of a channel besides its name, such as its topic.
        self.about: defaultdict[str, Json] = defaultdict(dict)
        self._micros = 0
        self._chats: set[str] = set()
        self._messages: dict[tuple[str, str], Json] = {}  # by (chat, ts)
        # Sorted timestamps by (chat, thread); thread None is the chat's top level.
        self._order: defaultdict[tuple[str, str | None], list[str]] = defaultdict(list)
        self._callbacks: dict[str, list[Json]] = {}  # by ts, for redeliver()
        self._files: dict[str, File] = {}
        self._hooks: dict[str, Hook] = {}

    def user_id(self, user: int) -> str:
        return f"U{user:010d}"

    def team_id(self, user: int) -> str:
        return OTHER_TEAM if user in self.outsiders else TEAM

    def chat_id(self, user: int, group: int | None = None) -> str:
        """The id of a person's DM or of a channel, which the bot is a member of from now on."""
        chat = f"D{user:010d}" if group is None else f"C{abs(group):010d}"
        self._chats.add(chat)
        return chat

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
        attachments: Sequence[Json] = (),
        blocks: Sequence[Json] = (),
    ) -> Said:
        """An attachment is no file, but such as `{"text": ...}` or a `pasted_table`."""
        if re.match(r"/\w", text) and not (mention or from_bot):
            raise ValueError(f"Slack's client takes {text!r} for a command; use slash()")
        at, chat = time.monotonic(), thread.chat if thread else self.chat_id(user, group)
        text = f"<@{BOT_USER}> {encode(text)}".rstrip() if mention else encode(text)
        message: Json = {"user": self.user_id(user), "text": text, "team": self.team_id(user)}
        message |= {"blocks": list(blocks)} if blocks else {}
        if from_bot:
            bot = {"id": f"B{user:010d}", "app_id": "A0OTHERAPP1", "name": "other bot"}
            message |= {"bot_id": bot["id"], "app_id": bot["app_id"], "bot_profile": bot}
        else:
            message["client_msg_id"] = f"00000000-0000-4000-8000-{next(self._serial):012d}"
        if files:
            shared = [self._host(f"F{next(self._serial):010d}", file) for file in files]
            uploader = {"user": message["user"], "user_team": message["team"]}
            shared = [each | uploader for each in shared]
            message |= {"subtype": "file_share", "files": shared, "upload": False}
        if attachments:
            message["attachments"] = [each | {"id": n} for n, each in enumerate(attachments, 1)]
        self._add(chat, message, self._root(chat, thread.id) if thread else None)
        events, thin = [message], self.thin_events
        if chat[0] == "C":
            self.members[chat].add(user)
            if f"<@{BOT_USER}>" in text:
                left_out = ("subtype", "files") if thin else ("subtype",)
                twin = {k: v for k, v in message.items() if k not in left_out}
                events.insert(0 if thin else 1, twin | {"type": "app_mention"})
        if thin and files:
            del message["team"]
        sent = self._callbacks[message["ts"]] = [self._emit(chat, event) for event in events]
        return Said(chat, message["ts"], at, sent[events.index(message)]["event"])

    async def edit(self, said: Said, text: str) -> None:
        old = self._messages[said.chat, said.id]
        edited = {"user": old["user"], "ts": self._ts()}
        self._replace(said.chat, old, old | {"text": encode(text), "edited": edited})

    async def unfurl(self, said: Said, url: str, title: str) -> None:
        """Slack adds a link's preview a moment after the message, and reports a change."""
        old = self._messages[said.chat, said.id]
        self._replace(said.chat, old, old | {"attachments": [{"from_url": url, "title": title}]})

    async def delete(self, said: Said) -> None:
        """A message with replies leaves a tombstone, which is reported as a change."""
        old = self._messages[said.chat, said.id]
        if self._order[said.chat, said.id]:
            stone = {key: old[key] for key in ("type", "ts", "thread_ts", "reply_count")}
            stone |= {"subtype": "tombstone", "user": "USLACKBOT", "hidden": True}
            self._replace(said.chat, old, stone | {"text": "This message was deleted."})
        else:
            thread = old.get("thread_ts")
            self._drop(said.chat, said.id, None if thread == said.id else thread)

    async def forward(
        self, user: int, text: str, author_name: str, *, group: int | None = None
    ) -> Said:
        share = {"author_name": author_name, "text": encode(text), "is_share": True}
        share |= {"is_msg_unfurl": True, "fallback": f"{author_name}: {encode(text)}"}
        share["ts"] = "1700000000.000100"  # when it was written
        return await self.say(user, "", group=group, attachments=[share])

    async def leave(self, user: int, group: int) -> None:
        chat, who = self.chat_id(user, group), self.user_id(user)
        self.members[chat].discard(user)
        self._membership(chat, who, "channel_leave", "left")

    async def join(self, user: int, group: int) -> None:
        self.members[chat := self.chat_id(user, group)].add(user)
        self._membership(chat, self.user_id(user), "channel_join", "joined")

    async def invite_bot(self, group: int) -> str:
        self._membership(chat := self.chat_id(0, group), BOT_USER, "channel_join", "joined")
        return chat

    def _membership(self, chat: str, who: str, subtype: str, verb: str) -> None:
        note = {"subtype": subtype, "user": who, "text": f"<@{who}> has {verb} the channel"}
        self._add(chat, note, None)
        self._emit(chat, note)
        where = {"team": TEAM, "channel_type": "C"}
        self._emit(chat, {"type": f"member_{verb}_channel", "user": who} | where)

    async def redeliver(self, said: Said) -> None:
        for callback in self._callbacks[said.id]:
            self._deliver("events_api", callback, attempt=1)

    async def press(self, user: int, post: Post, label: str) -> None:
        who, ts, message = self.user_id(user), self._ts(), self._messages.get((post.chat, post.id))
        container = {"type": "message", "message_ts": post.id, "channel_id": post.chat}
        container |= {"thread_ts": post.thread} if post.thread else {}
        payload = {
            "type": "block_actions",
            "team": {"id": TEAM, "domain": "sim"},
            "user": {"id": who, "username": f"user{user}", "team_id": self.team_id(user)},
            "channel": {"id": post.chat, "name": self._chat_name(post.chat)},
            "container": container | {"is_ephemeral": message is None},
            "actions": [post.buttons[label] | {"action_ts": ts}],
            **({"message": message} if message else {}),
        }
        self._deliver("interactive", payload | self._interaction(ts, Hook(post.chat, who, post)))

    async def slash(self, user: int, command: str, text: str, group: int | None = None) -> Said:
        """Run a slash command. It is not a message: `Said.id` is its trigger id, not a ts."""
        command = "/" + command.removeprefix("/")
        if BUILT_IN_COMMANDS.fullmatch(command):
            raise ValueError(f"{command} is Slack's own; an app cannot register it")
        at, hook = time.monotonic(), Hook(self.chat_id(user, group), self.user_id(user))
        if group is not None:
            self.members[hook.chat].add(user)
        payload = self._interaction(self._ts(), hook) | {
            "command": command,
            "text": encode(text),  # as with should_escape
            "team_id": TEAM,
            "channel_id": hook.chat,
            "channel_name": self._chat_name(hook.chat),
            "user_id": hook.user,
            "user_name": f"user{user}",
        }

        def acknowledged(body: Json) -> None:
            if body.get("response_type") == "in_channel":
                self.shown_commands.append(f"{command} {text}")
            if body != {"response_type": "in_channel"}:  # which shows the command alone
                self._respond(hook, body)

        self._deliver("slash_commands", payload, on_reply=acknowledged)
        return Said(hook.chat, payload["trigger_id"], at, payload)

    @abstractmethod
    def _respond(self, hook: Hook, body: Json) -> str | None:
        """Show the answer to a command or a button press; return the error, if there is one."""

    def _interaction(self, key: str, hook: Hook) -> Json:
        self._hooks[key] = hook
        url = f"{self.url}/hooks/{key}"
        return {"api_app_id": APP, "trigger_id": f"{key}.trigger", "response_url": url}

    def _ts(self) -> str:
        self._micros = max(self._micros + 1, time.time_ns() // 1000)
        return f"{self._micros // 10**6}.{self._micros % 10**6:06d}"

    def _chat_name(self, chat: str) -> str:
        return "directmessage" if chat[0] == "D" else f"group-{int(chat[1:])}"

    def _root(self, chat: str, ts: object) -> str | None:
        """The first message of the thread that `ts` starts or belongs to."""
        message = self._messages.get((chat, ts)) if isinstance(ts, str) else None
        return message.get("thread_ts", ts) if message else None

    def _host(self, file_id: str, file: File) -> Json:
        self._files[file_id] = file
        url = f"{self.url}/files-pri/{TEAM}-{file_id}"
        return {
            "id": file_id,
            "name": file.name,
            "title": file.name,
            "mimetype": file.media_type,
            "size": len(file.data),
            "mode": "hosted",
            "url_private": f"{url}/{quote(file.name, safe='')}",
            "url_private_download": f"{url}/download/{quote(file.name, safe='')}",
        }

    def _add(self, chat: str, message: Json, thread: str | None) -> None:
        message |= {"type": "message", "ts": self._ts(), "team": message.get("team", TEAM)}
        if thread:
            message["thread_ts"] = thread
            if parent := self._messages.get((chat, thread)):
                message["parent_user_id"] = parent["user"]
                parent |= {"thread_ts": thread, "reply_count": len(self._order[chat, thread]) + 1}
        self._messages[chat, message["ts"]] = message
        self._order[chat, thread].append(message["ts"])

    def _remove(self, post: Post) -> None:
        posts = self.posts[post.chat]
        index = bisect_left(posts, post.id, key=lambda p: p.id)
        if index < len(posts) and posts[index] is post:
            del posts[index]
        self._drop(post.chat, post.id, post.thread)

    def _drop(self, chat: str, ts: str, thread: str | None) -> None:
        if old := self._messages.pop((chat, ts), None):
            order = self._order[chat, thread]
            del order[bisect_left(order, ts)]
            self._notice(chat, "message_deleted", old, deleted_ts=ts)

    def _replace(self, chat: str, old: Json, new: Json) -> None:
        self._messages[chat, old["ts"]] = new
        self._notice(chat, "message_changed", old, message=new)

    def _notice(self, chat: str, subtype: str, old: Json, **fields: object) -> None:
        event = {"type": "message", "subtype": subtype, "hidden": True, "ts": self._ts()}
        self._emit(chat, event | {"previous_message": old} | fields)

    def _emit(self, chat: str, message: Json) -> Json:
        event = message | {"channel": chat, "event_ts": message.get("ts") or self._ts()}
        if event["type"] == "message":
            event["channel_type"] = "im" if chat[0] == "D" else "channel"
        callback = {
            "type": "event_callback",
            "team_id": TEAM,
            "api_app_id": APP,
            "event": event,
            "event_id": f"Ev{next(self._serial):010d}",
            "event_time": int(time.time()),
            "authorizations": [{"team_id": TEAM, "user_id": BOT_USER, "is_bot": True}],
        }
        if not {event["type"], event.get("subtype")} & self.unsubscribed:
            self._deliver("events_api", callback)
        return callback
