"""A strict local Telegram Bot API."""

from __future__ import annotations

import asyncio
import json
import math
import re
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import PurePosixPath
from urllib.parse import unquote

import aiohttp
from aiohttp import web

from tests.simulators.chat import File, Platform, Post, Said
from tests.simulators.telegram_markup import (
    MAX_ENTITIES,
    ApiError,
    Json,
    Unforeseeable,
    buttons,
    parse,
    to_entities,
)

BOT: Json = {"id": 7000000001, "is_bot": True, "first_name": "Sim", "username": "sim_bot"}
#: The stand-in senders of a channel's posts and of a group's anonymous admins.
RELAY: Json = {"id": 777000, "is_bot": False, "first_name": "Telegram"}
ANONYMOUS: Json = {"id": 1087968824, "is_bot": True, "first_name": "Group"}
TOKEN = f"{BOT['id']}:simulated-token-for-local-tests-000"
#: Flood limits as (requests, seconds); the windows run 5% short, to forgive jitter.
LIMITS = {"chat": (5, 5), "group": (20, 60), "bot": (30, 1), "draft": (20, 5), "drafts": (40, 30)}
FAULTS = {401: "Unauthorized", 403: "Forbidden: bot was blocked by the user", 502: "Bad Gateway"}
NESTED = {"allowed_updates", "caption_entities", "commands", "entities", "link_preview_options"}
NESTED |= {"reaction", "reply_markup", "reply_parameters", "scope"}
ACTION = re.compile(
    r"typing|choose_sticker|find_location|upload_(photo|document)"
    r"|(record|upload)_(video|voice|video_note)"
)
REACTIONS = set("👍👎❤🔥🥰👏😁🤔🤯😱🤬😢🎉🤩🤮💩🙏👌🕊🤡🥱🥴😍🐳🌚🌭💯🤣⚡🍌🏆💔🤨😐🍓🍾💋")
REACTIONS |= set("🖕😈😴😭🤓👻👀🎃🙈😇😨🤝✍🤗🫡🎅🎄☃💅🤪🗿🆒💘🙉🦄😘💊🙊😎👾🤷😡")
REACTIONS |= {"❤\u200d🔥", "👨\u200d💻", "🤷\u200d♂", "🤷\u200d♀"}
LOOPBACK = re.compile(r"https?://(127\.0\.0\.1|localhost)(:\d+)?(/\S*)?")


@dataclass
class Chat:
    info: Json
    last_id: int = 0
    messages: dict[int, Json] = field(default_factory=dict)
    posts: dict[int, Post] = field(default_factory=dict)
    #: Why the bot cannot post, by topic; 0 stands for the whole chat.
    refusals: dict[int, Unforeseeable] = field(default_factory=dict)
    linked: Json = field(default_factory=dict)  # the channel whose posts are discussed here
    description: str = ""
    status: str = "member"  # the bot's own


def _int(value: object, default: int = 0) -> int:
    return int(str(value)) if re.fullmatch(r"-?[0-9]{1,19}", str(value)) else default


def _true(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "1")


def _flood(seconds: int) -> ApiError:
    return ApiError(f"Too Many Requests: retry after {seconds}", 429, seconds)


async def _multipart(request: web.Request) -> Json:
    """Read by hand, because aiohttp refuses the unquoted file names that grammY sends."""
    fields: Json = {}
    async for part in await request.multipart():
        assert isinstance(part, aiohttp.BodyPartReader)
        pairs = re.findall(r'(\w+)=(?:"([^"]*)"|([^;]*))', part.headers["Content-Disposition"])
        names, data = {key: unquote(a or b) for key, a, b in pairs}, bytes(await part.read())
        if "filename" in names:
            media_type = part.headers.get("Content-Type", "application/octet-stream")
            fields[names["name"]] = File(names["filename"], media_type, data)
        else:
            fields[names["name"]] = data.decode(errors="surrogateescape")
    return fields


async def _params(request: web.Request) -> Json:
    """Arguments from any encoding: strings, but Files for uploads and objects for NESTED."""
    given: Json = dict(request.query)
    if request.content_type == "multipart/form-data":
        given.update(await _multipart(request))
    elif request.content_type != "application/json":
        given.update(await request.post())
    elif body := await request.read():
        try:
            given.update(json.loads(body))
        except (ValueError, TypeError):
            raise ApiError("can't parse JSON object") from None
    for key, value in given.items():
        if key not in NESTED and not isinstance(value, str | File):
            given[key] = json.dumps(value)  # so a JSON null is the string "null"
        if key in NESTED and isinstance(given[key], str):
            with suppress(ValueError):
                given[key] = json.loads(given[key])
    return given


class Telegram(Platform):
    """One bot. Every 400, 401 and 409 that it could have avoided is also a violation."""

    name = "telegram"

    def __init__(self, *, flood_limits: bool = True, privacy_mode: bool = False) -> None:
        super().__init__(flood_limits=flood_limits)
        self.privacy_mode = privacy_mode
        self.hides_members = False  # from a bot that is no admin
        self.calls: Counter[str] = Counter()  # by method, as the bot spelled it
        #: Updates that the bot has not confirmed yet, by update_id.
        self.pending: OrderedDict[int, Json] = OrderedDict()
        self.actions: defaultdict[str, list[tuple[float, str]]] = defaultdict(list)
        self.reactions: dict[tuple[str, str], list[str]] = {}  # (chat, message id) -> emoji
        self.commands: dict[str, list[Json]] = {}  # by scope and language
        self.answers: dict[str, Json | None] = {}  # callback query id -> the bot's answer
        self._chats: dict[str, Chat] = {}
        self._basic: set[int] = set()  # the groups that are no supergroups yet
        self._files: dict[str, File] = {}
        self._ids, self._last_update = count(1), 500_000_000
        self._again: deque[Json] = deque()
        self._allowed: list[str] = []
        self._poll: asyncio.Future[str] | None = None  # its result is a conflict, or ""
        self._previous, self._answered = (0, -math.inf), -math.inf
        self._webhook: Json = {"url": ""}
        self._session: aiohttp.ClientSession | None = None
        self._deliveries: set[asyncio.Task[None]] = set()
        self._lanes: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._windows: defaultdict[tuple[str, int], deque[float]] = defaultdict(deque)
        self._methods = {
            name[5:].replace("_", ""): getattr(self, name)
            for name in dir(self)
            if name.startswith("_api_")
        }

    def env(self) -> dict[str, str]:
        return {"TELEGRAM_BOT_TOKEN": TOKEN, "TELEGRAM_API_URL": self.url}

    def routes(self, app: web.Application) -> None:
        app.router.add_route("*", "/bot{token}/{method}", self._call)
        app.router.add_get("/file/bot{token}/{folder}/{name}", self._download)
        app.router.add_route("*", "/{other:.*}", self._call)
        app.on_shutdown.append(self._stop_webhook)

    # The people's side.

    @property
    def connected(self) -> bool:
        return bool(self._poll or self._session or time.monotonic() < self._answered + 0.5)

    def user_id(self, user: int) -> str:
        return str(5_000_000_000 + user)

    async def say(
        self,
        user: int,
        text: str,
        *,
        group: int | None = None,
        mention: bool = False,
        thread: Said | Post | None = None,
        files: Sequence[File] = (),
        from_bot: bool = False,
    ) -> Said:
        """`thread` replies to a message (the bot's too), or writes in a topic from open_topic."""
        chat = self._chats[thread.chat] if thread else self._join(user, group)
        if mention and text.startswith("/"):
            text = re.sub(r"^/\w*", rf"\g<0>@{BOT['username']}", text)
        elif mention:
            text = f"@{BOT['username']} {text}".rstrip()
        key, entities_key = ("caption", "caption_entities") if files else ("text", "entities")
        words: Json = {key: text, entities_key: to_entities(text, [])}
        parts = [self._media(file) for file in files] or [{}]
        album = {"media_group_id": str(next(self._ids))} if len(parts) > 1 else {}
        parts[0] |= {name: value for name, value in words.items() if value}
        parent = chat.messages[int(thread.id)] if thread else None
        sender = self._speaker(chat, user, from_bot)
        sent = [self._add(chat, sender, part | album, parent) for part in parts]
        first, *_ = [self._said(message, self._hidden(sent[0])) for message in sent]
        return first

    async def edit(self, said: Said, text: str) -> None:
        messages = self._chats[said.chat].messages
        old = messages[int(said.id)]
        keys = ("text", "entities") if "text" in old else ("caption", "caption_entities")
        words = zip(keys, (text, to_entities(text, [])), strict=True)
        new = {k: v for k, v in old.items() if k not in keys} | {k: v for k, v in words if v}
        messages[int(said.id)] = new = new | {"edit_date": int(time.time())}
        self._push("edited_message", new, self._hidden(new))

    async def react(self, said: Said) -> None:
        """A reaction can reach a bot as an edit that changes nothing."""
        message = self._chats[said.chat].messages[int(said.id)]
        self._push("edited_message", message, self._hidden(message))

    async def move(self, live_location: Said, latitude: float) -> None:
        message = dict(self._chats[live_location.chat].messages[int(live_location.id)])
        message["location"] = message["location"] | {"latitude": latitude}
        self._push("edited_message", message | {"edit_date": int(time.time())})

    async def delete(self, said: Said) -> None:
        del self._chats[said.chat].messages[int(said.id)]

    async def forward(
        self, user: int, text: str, author_name: str, *, group: int | None = None
    ) -> Said:
        origin = {"type": "hidden_user", "sender_user_name": author_name}
        content: Json = {"text": text, "forward_origin": origin | {"date": int(time.time()) - 3600}}
        if entities := to_entities(text, []):
            content["entities"] = entities
        return self._share(user, group, content)

    async def send_location(
        self, user: int, latitude: float, longitude: float, *, group: int | None = None
    ) -> Said:
        point = {"latitude": latitude, "longitude": longitude}
        return self._share(user, group, {"location": point})

    async def send_rich(self, user: int, *blocks: str | Json, group: int | None = None) -> Said:
        """A rich_message, which has no `text`. A string stands for a paragraph."""
        whole = [{"type": "paragraph", "text": b} if isinstance(b, str) else b for b in blocks]
        return self._share(user, group, {"rich_message": {"blocks": whole}})

    async def send_raw(self, user: int, content: Json, *, group: int | None = None) -> Said:
        """Any other kind of message, service messages included, by its fields."""
        return self._share(user, group, content)

    async def post_in_channel(self, text: str, *, group: int) -> Said:
        """A channel's post, as its discussion group gets it. Replies to it are its comments."""
        chat = self._join(0, group)
        chat.linked = {"id": -1002_000_000_000 - group, "type": "channel", "title": f"C{group}"}
        content = {"text": text, "sender_chat": chat.linked, "is_automatic_forward": True}
        content["forward_origin"] = {"type": "channel", "chat": chat.linked, "date": 1}
        message = self._add(chat, RELAY, content)
        return self._said(message, self._hidden(message))

    async def say_anonymously(self, text: str, *, group: int) -> Said:
        """An admin writes in the group's name."""
        chat = self._join(0, group)
        content = {"text": text, "entities": to_entities(text, []), "sender_chat": chat.info}
        message = self._add(chat, ANONYMOUS, content)
        return self._said(message, self._hidden(message))

    async def add_bot(self, user: int, group: int) -> Said:
        chat = self._join(user, group)
        self._change(chat, user, BOT, "left", "member")
        return self._said(self._add(chat, self._speaker(chat, user), {"new_chat_members": [BOT]}))

    async def set_status(self, group: int, status: str) -> None:
        """Make the bot an `administrator` or a `member`, or remove it with `left`."""
        chat = self._join(0, group)
        self._change(chat, 1, BOT, chat.status, status)
        chat.status = status

    def set_description(self, group: int, text: str) -> None:
        self._join(0, group).description = text

    def make_basic_group(self, group: int) -> str:
        """Start `group` as a basic group, and return its id."""
        self._basic.add(group)
        return str(self._join(0, group).info["id"])

    async def upgrade(self, user: int, group: int) -> str:
        """Make a basic group a supergroup, and return its new id."""
        old = self._join(user, group)
        self._basic.remove(group)
        new = self._join(user, group)
        self.members[str(new.info["id"])] = self.members[str(old.info["id"])]
        moved = {"migrate_to_chat_id": new.info["id"]}
        old.refusals[0] = Unforeseeable("group chat was upgraded to a supergroup chat", **moved)
        self._said(self._add(old, self._person(user), moved))
        arrived = {"migrate_from_chat_id": old.info["id"], "sender_chat": new.info}
        self._said(self._add(new, ANONYMOUS, arrived))
        return str(new.info["id"])

    async def leave(self, user: int, group: int, *, quietly: bool = False) -> None:
        """`quietly` posts no notice, as in a large group."""
        chat, person = self._join(user, group), self._person(user)
        self.members[str(chat.info["id"])].discard(user)
        self._change(chat, user, person, "member", "left")
        if not quietly:
            self._said(self._add(chat, person, {"left_chat_member": person}))

    async def open_topic(self, user: int, name: str, *, group: int | None = None) -> Said:
        """Create a topic in a group (which becomes a forum) or in a DM."""
        chat = self._join(user, group)
        chat.last_id += 1  # 1 is the General topic's id
        if group is not None:
            chat.info["is_forum"] = True
        created = {"forum_topic_created": {"name": name, "icon_color": 0x6FB9F0}}
        message = self._add(chat, self._speaker(chat, user), created)
        message |= {"message_thread_id": message["message_id"], "is_topic_message": True}
        return self._said(message)

    async def rename_topic(self, user: int, topic: Said, name: str) -> None:
        chat, change = self._chats[topic.chat], {"forum_topic_edited": {"name": name}}
        self._said(self._add(chat, self._person(user), change, chat.messages[int(topic.id)]))

    async def delete_thread(self, topic: Said) -> None:
        """Delete a topic from open_topic. The bot is not told."""
        self._chats[topic.chat].refusals[int(topic.id)] = Unforeseeable("message thread not found")

    async def close_topic(self, topic: Said) -> None:
        self._chats[topic.chat].refusals[int(topic.id)] = Unforeseeable("TOPIC_CLOSED")

    async def block(self, user: int) -> None:
        """A person blocks the bot."""
        self._join(user, None).refusals[0] = Unforeseeable(FAULTS[403], 403)

    async def mute(self, group: int) -> None:
        """An admin takes away the bot's right to post."""
        refusal = Unforeseeable("not enough rights to send text messages to the chat")
        self._join(0, group).refusals[0] = refusal

    async def redeliver(self, said: Said) -> None:
        """The same update_id once more, as when a confirmation or a webhook's 200 was lost."""
        if self._session:
            self._dispatch(said.event)
        else:
            self._again.append(said.event)
            self._wake()

    async def press(self, user: int, post: Post, label: str) -> None:
        query = {"id": str(next(self._ids)), "from": self._person(user), "chat_instance": post.chat}
        message = dict(self._chats[post.chat].messages[int(post.id)])
        self.answers[str(query["id"])] = None
        data = post.buttons[label]["callback_data"]
        self._push("callback_query", query | {"message": message, "data": data})

    async def drop_connections(self) -> None:
        for connection in self._runner.server.connections if self._runner.server else ():
            if connection.transport:
                connection.transport.abort()
        self._answered = -math.inf
        await asyncio.sleep(0.01)  # lets the cut handlers unwind

    def _person(self, user: int, is_bot: bool = False) -> Json:
        names = {"first_name": self.names.get(user, f"User {user}")}
        names["username"] = f"user{user}{'_bot' * is_bot}"
        if user in self.languages:
            names["language_code"] = self.languages[user]
        return {"id": int(self.user_id(user)), "is_bot": is_bot, **names}

    def _speaker(self, chat: Chat, user: int, is_bot: bool = False) -> Json:
        if chat.info["id"] < 0:
            self.members[str(chat.info["id"])].add(user)
        return self._person(user, is_bot)

    def _share(self, user: int, group: int | None, content: Json) -> Said:
        chat = self._join(user, group)
        message = self._add(chat, self._speaker(chat, user), content)
        return self._said(message, self._hidden(message))

    def _change(self, chat: Chat, by: int, who: Json, old: str, new: str) -> None:
        """A bot hears of others' status only as an admin, and only if it asked to."""
        change = {"chat": chat.info, "from": self._person(by), "date": int(time.time())}
        change["old_chat_member"] = {"status": old, "user": who}
        change["new_chat_member"] = {"status": new, "user": who}
        if who == BOT:
            self._push("my_chat_member", change)
        elif chat.status == "administrator" and "chat_member" in self._allowed:
            self._push("chat_member", change)

    def _hidden(self, message: Json) -> bool:
        """Privacy mode lets only commands and replies through to a bot that is no admin."""
        command = (message.get("text") or message.get("caption", "")).startswith("/")
        reply = message.get("reply_to_message", {}).get("from") == BOT
        admin = self._chats[str(message["chat"]["id"])].status == "administrator"
        return self.privacy_mode and message["chat"]["id"] < 0 and not (command or reply or admin)

    def _join(self, user: int, group: int | None) -> Chat:
        if group is None:
            person = self._person(user)
            info = {key: person[key] for key in ("id", "first_name", "username")}
            info["type"] = "private"
        elif group in self._basic:
            info = {"id": -4_000_000_000 - group, "type": "group", "title": f"G{group}"}
        else:
            info = {"id": -1001_000_000_000 - group, "type": "supergroup", "title": f"G{group}"}
        return self._chats.setdefault(str(info["id"]), Chat(info))

    def _add(self, chat: Chat, sender: Json, content: Json, parent: Json | None = None) -> Json:
        chat.last_id += 1
        message = {"message_id": chat.last_id, "from": sender, "chat": chat.info, **content}
        message["date"] = int(time.time())
        if parent:
            message["reply_to_message"] = {k: parent[k] for k in parent if k != "reply_to_message"}
            if parent.get("is_topic_message"):
                message["is_topic_message"] = True
            if parent.get("is_topic_message") or chat.info["type"] == "supergroup":
                message["message_thread_id"] = parent.get("message_thread_id", parent["message_id"])
        chat.messages[chat.last_id] = message
        return message

    def _said(self, message: Json, hidden: bool = False) -> Said:
        update = self._push("message", message, hidden)
        chat = str(message["chat"]["id"])
        return Said(chat, str(message["message_id"]), time.monotonic(), update)

    def _media(self, file: File, kind: str = "") -> Json:
        def keep(data: bytes) -> Json:
            key = f"file_{next(self._ids)}"
            self._files[key] = File(file.name, file.media_type, data)
            return {"file_id": key, "file_unique_id": f"u{key}", "file_size": len(data)}

        kinds = {"image/jpeg": "photo", "image/png": "photo", "audio/ogg": "voice"}
        kind = kind or kinds.get(file.media_type, "document")
        if kind == "photo":  # smallest first; only the last size is the whole picture
            sizes = ((90, file.data[: len(file.data) // 2]), (1280, file.data))
            return {kind: [keep(data) | {"width": side, "height": side} for side, data in sizes]}
        extra: Json = {"duration": 1} if kind == "voice" else {"file_name": file.name}
        return {kind: keep(file.data) | {"mime_type": file.media_type} | extra}

    # Updates.

    def _push(self, kind: str, body: Json, hidden: bool = False) -> Json:
        self._last_update += 1
        update = {"update_id": self._last_update, kind: body}
        if not hidden and (not self._allowed or kind in self._allowed):
            self.pending[self._last_update] = update
            if self._session:
                self._dispatch(update)
            self._wake()
        return update

    def _wake(self, conflict: str = "") -> None:
        if self._poll and not self._poll.done():
            self._poll.set_result(conflict)

    def _batch(self, limit: int) -> list[Json]:
        head = next(iter(self.pending), math.inf)
        repeat = (
            [self._again.popleft()] if self._again and self._again[0]["update_id"] < head else []
        )
        return repeat + list(islice(self.pending.values(), limit - len(repeat)))

    async def _api_get_updates(self, p: Json) -> list[Json]:
        if self._session:
            advice = "while webhook is active; use deleteWebhook to delete the webhook first"
            raise ApiError(f"Conflict: can't use getUpdates method {advice}", 409)
        offset, timeout = _int(p.get("offset")), min(_int(p.get("timeout")), 50)
        limit, now = min(max(_int(p.get("limit"), 100), 1), 100), time.monotonic()
        if isinstance(p.get("allowed_updates"), list):
            self._allowed = p["allowed_updates"]
        if self.flood_limits and offset == self._previous[0]:  # a repeated offset is slowed down
            timeout = max(timeout, 3) if now < self._previous[1] + 3 else timeout
            limit = 1 if now < self._previous[1] + 0.5 else limit
        self._previous = (offset, now)
        while 0 < -offset < len(self.pending) or (
            self.pending and next(iter(self.pending)) < offset <= self._last_update + 11
        ):  # an offset far in the future confirms nothing
            self.pending.popitem(last=False)
        if not (batch := self._batch(limit)) and timeout > 0:
            self._wake("other getUpdates request; make sure that only one bot instance is running")
            self._poll = poll = asyncio.get_running_loop().create_future()
            self._answered = -math.inf
            try:
                await asyncio.wait([poll], timeout=timeout)
            finally:
                self._poll = None if self._poll is poll else self._poll
            if poll.done() and poll.result():
                raise ApiError(f"Conflict: terminated by {poll.result()}", 409)
            batch = self._batch(limit)
        self._answered = time.monotonic()
        return batch

    async def _api_set_webhook(self, p: Json) -> bool:
        url, secret = p.get("url", ""), p.get("secret_token", "")
        if url and not LOOPBACK.fullmatch(url):
            raise ApiError("bad webhook: the simulator delivers to loopback addresses only")
        if not re.fullmatch(r"[A-Za-z0-9_-]{0,256}", secret):
            problem = "is too long" if len(secret) > 256 else "contains unallowed characters"
            raise ApiError(f"secret token {problem}")
        await self._stop_webhook()
        if _true(p.get("drop_pending_updates")):
            self.pending.clear()
            self._again.clear()
        if url:
            if isinstance(p.get("allowed_updates"), list):
                self._allowed = p["allowed_updates"]
            most = min(max(_int(p.get("max_connections"), 40), 1), 100)
            self._webhook = {"url": url, "max_connections": most}
            headers = {"X-Telegram-Bot-Api-Secret-Token": secret} if secret else {}
            connector = aiohttp.TCPConnector(limit=most)
            self._session = aiohttp.ClientSession(connector=connector, headers=headers)
            self._wake("setWebhook request")
            for update in self.pending.values():
                self._dispatch(update)
        return True

    async def _api_delete_webhook(self, p: Json) -> bool:
        return await self._api_set_webhook(p | {"url": ""})

    async def _api_get_webhook_info(self, p: Json) -> Json:
        info = {"has_custom_certificate": False, "pending_update_count": len(self.pending)}
        return self._webhook | info | ({"allowed_updates": self._allowed} if self._allowed else {})

    async def _stop_webhook(self, app: web.Application | None = None) -> None:
        session, self._session, self._webhook = self._session, None, {"url": ""}
        for task in self._deliveries:
            task.cancel()
        if session:
            await asyncio.gather(*self._deliveries, return_exceptions=True)
            await session.close()

    def _dispatch(self, update: Json) -> None:
        task = asyncio.create_task(self._deliver(update))
        self._deliveries.add(task)
        task.add_done_callback(self._deliveries.discard)

    async def _deliver(self, update: Json) -> None:
        """Post an update until it gets a 2xx; the chat's later updates wait behind it."""
        delay, hook = 0, self._webhook
        (event,) = (body for kind, body in update.items() if kind != "update_id")
        async with self._lanes[event.get("message", event)["chat"]["id"]]:
            while self._session:
                try:
                    post = self._session.post(hook["url"], json=update, allow_redirects=False)
                    async with post as reply:
                        if reply.status // 100 == 2:
                            self.pending.pop(update["update_id"], None)
                            return
                        problem = f"Wrong response from the webhook: {reply.status} {reply.reason}"
                except (aiohttp.ClientError, TimeoutError):
                    problem = "Connection refused"
                hook.update(last_error_date=int(time.time()), last_error_message=problem)
                await asyncio.sleep(delay)
                delay = min(max(delay * 2, 2), 60)

    # Requests.

    async def _call(self, request: web.Request) -> web.Response:
        method = request.match_info.get("method", "")
        try:
            if method and request.match_info["token"] != TOKEN:
                raise ApiError("Unauthorized", 401)
            if not (handler := self._methods.get(method.lower())):
                self.unsupported.append(method or request.path.replace(TOKEN, "<token>"))
                raise ApiError("Not Found", 404)
            self.calls[method] += 1
            params = await _params(request)
            if self.faults and re.fullmatch(r"(?i)send(message|document|photo|voice)", method):
                status = self.faults.popleft()
                text = FAULTS.get(status, "Internal Server Error" if status >= 500 else "injected")
                return self._refuse(_flood(1) if status == 429 else ApiError(text, status))
            return web.json_response({"ok": True, "result": await handler(params)})
        except ApiError as error:
            if error.status in (400, 401, 409) and not isinstance(error, Unforeseeable):
                self.violations.append(f"{method}: {error}")
            return self._refuse(error)

    def _refuse(self, error: ApiError) -> web.Response:
        body: Json = {"ok": False, "error_code": error.status, "description": str(error)}
        headers = {}
        if isinstance(error, Unforeseeable) and error.parameters:
            body["parameters"] = error.parameters
        if error.retry_after:
            body["parameters"] = {"retry_after": error.retry_after}
            headers["Retry-After"] = str(error.retry_after)
        return web.json_response(body, status=error.status, headers=headers)

    def _spend(self, chat: Chat, *kinds: str) -> None:
        """Count a request against flood limits: by default, those of sends and edits."""
        if not self.flood_limits:
            return
        now, key = time.monotonic(), chat.info["id"]
        kinds = kinds or (("bot", "chat", "group") if key < 0 else ("bot", "chat"))
        windows = [(self._windows[k, 0 if k == "bot" else key], *LIMITS[k]) for k in kinds]
        wait = max(w[0] + span * 0.95 - now if len(w) >= most else 0 for w, most, span in windows)
        if wait > 0:
            self.throttled += 1
            raise _flood(math.ceil(wait))
        for window, most, _ in windows:
            window.append(now)
            if len(window) > most:
                window.popleft()

    def _chat(self, p: Json) -> Chat:
        if not (chat := self._chats.get(p.get("chat_id", ""))):
            raise ApiError("chat not found" if p.get("chat_id") else "chat_id is empty")
        if refusal := chat.refusals.get(0) or chat.refusals.get(_int(p.get("message_thread_id"))):
            raise refusal
        return chat

    def _message(self, p: Json, purpose: str) -> tuple[Chat, Json]:
        chat = self._chat(p)
        if not (message := chat.messages.get(_int(p.get("message_id")))):
            raise ApiError(f"message to {purpose} not found")
        return chat, message

    def _topic(self, chat: Chat, p: Json) -> Json | None:
        if chat.info["id"] < 0 and "is_forum" not in chat.info:
            return None  # a plain group ignores message_thread_id
        topic = chat.messages.get(key := _int(p.get("message_thread_id")), {})
        if key and "forum_topic_created" not in topic:
            raise ApiError("message thread not found")
        return topic or None

    def _content(self, p: Json, key: str, too_long: str, *, optional: bool = False) -> Json:
        """The checked text or caption, entities and keyboard of a request."""
        entities, most = ("entities", 4096) if key == "text" else ("caption_entities", 1024)
        text, spans = parse(p.get(key, ""), p.get("parse_mode", ""), p.get(entities))
        if not text and not optional:
            raise ApiError("text must be non-empty" if p.get(key) else "message text is empty")
        if len(text) > most:  # code points, not UTF-16 units
            raise ApiError(too_long)
        if len(spans) > MAX_ENTITIES:
            self.violations.append(f"{len(spans)} entities: those after {MAX_ENTITIES} are lost")
        content = {key: text, entities: to_entities(text, spans[:MAX_ENTITIES])}
        return {name: value for name, value in content.items() if value} | self._keyboard(p)

    def _keyboard(self, p: Json) -> Json:
        markup = p.get("reply_markup", "")
        return {"reply_markup": markup} if markup != "" and buttons(markup) else {}

    def _send(self, p: Json, content: Json, file: File | None = None) -> Json:
        chat = self._chat(p)
        parent = self._topic(chat, p)
        reply = p.get("reply_parameters") or p | {"message_id": p.get("reply_to_message_id")}
        if not isinstance(reply, dict):
            raise ApiError("can't parse reply parameters JSON object")
        if key := _int(reply.get("message_id")):
            if key not in chat.messages and not _true(reply.get("allow_sending_without_reply")):
                deleted = key <= chat.last_id  # which a bot is not told
                raise (Unforeseeable if deleted else ApiError)("message to be replied not found")
            parent = chat.messages.get(key, parent)
        self._spend(chat)
        message = self._add(chat, BOT, content, parent)
        post = Post(str(chat.info["id"]), str(chat.last_id), "", p, files=[file] if file else [])
        post.thread = str(message.get("message_thread_id", "")) or None
        post.reply_to = str(key) if parent and parent["message_id"] == key else None
        units = (message.get("text") or message.get("caption", "")).encode("utf-16-le")
        for e in message.get("entities") or message.get("caption_entities", ()):
            if e["type"] == "text_mention":
                post.pings.append(str(e["user"]["id"]))
            elif e["type"] == "mention":
                name = units[2 * e["offset"] :][2 : 2 * e["length"]].decode("utf-16-le")
                if known := re.fullmatch(r"user(\d+)", name):  # there is no @everyone
                    post.pings.append(self.user_id(int(known[1])))
        chat.posts[chat.last_id] = post
        self.posts[post.chat].append(post)
        return self._show(post, message, p)

    def _show(self, post: Post, message: Json, p: Json) -> Json:
        text = message.get("text") or message.get("caption", "")
        post.payload, post.edited = p, time.monotonic()
        post.buttons = buttons(message.get("reply_markup", {}))
        if text != post.text:
            post.text = text
            self.shown[post.chat].append((post.edited, text))
        return message

    def _edit(self, p: Json, content: Json, *keys: str) -> Json:
        """Replace `keys` of a message, so that a keyboard left out of the request disappears."""
        chat, message = self._message(p, "edit")
        if not (post := chat.posts.get(message["message_id"])):
            raise ApiError("message can't be edited")
        if "text" in keys and "text" not in message:
            raise ApiError("there is no text in the message to edit")
        if all(message.get(key) == content.get(key) for key in keys):
            raise ApiError(
                "message is not modified: specified new message content and reply markup are "
                "exactly the same as a current content and reply markup of the message"
            )
        self._spend(chat)
        for key in keys:
            message.pop(key, None)
        message.update(content, edit_date=int(time.time()))
        return self._show(post, message, p)

    def _send_file(self, p: Json, kind: str, megabytes: int) -> Json:
        given = p.get(kind)
        if isinstance(given, str) and given.startswith("attach://"):
            given = p.get(given.removeprefix("attach://"))
        if not given:
            raise ApiError(f"there is no {kind} in the request")
        if not (file := given if isinstance(given, File) else self._files.get(given)):
            raise ApiError("wrong file identifier/HTTP URL specified")
        if not file.data:
            raise ApiError("file must be non-empty")
        if len(file.data) > megabytes * 2**20:
            self.violations.append(f"a {kind} of more than {megabytes} MB")
            raise ApiError("Request Entity Too Large", 413)
        caption = self._content(p, "caption", "message caption is too long", optional=True)
        return self._send(p, caption | self._media(file, kind), file)

    async def _api_get_me(self, p: Json) -> Json:
        rights = {"can_join_groups": True, "can_read_all_group_messages": not self.privacy_mode}
        return BOT | rights | {"supports_inline_queries": False}

    async def _api_get_chat(self, p: Json) -> Json:
        gifts = (
            "unlimited_gifts limited_gifts unique_gifts premium_subscription gifts_from_channels"
        )
        chat, extra = self._chat(p), {"accent_color_id": 0, "max_reaction_count": 11}
        extra |= {"linked_chat_id": chat.linked["id"]} if chat.linked else {}
        extra |= {"description": chat.description} if chat.description else {}
        return chat.info | extra | {"accepted_gift_types": dict.fromkeys(gifts.split(), False)}

    async def _api_get_chat_member(self, p: Json) -> Json:
        chat, key = self._chat(p), _int(p.get("user_id"))
        if key == BOT["id"]:
            return {"status": chat.status, "user": BOT}
        if self.hides_members and chat.status != "administrator":
            raise ApiError("CHAT_ADMIN_REQUIRED")
        if (user := key - int(self.user_id(0))) < 0:
            raise ApiError("invalid user_id specified")
        inside = key == chat.info["id"] or user in self.members[p["chat_id"]]
        return {"status": "member" if inside else "left", "user": self._person(user)}

    async def _api_send_message(self, p: Json) -> Json:
        return self._send(p, self._content(p, "text", "message is too long"))

    async def _api_send_document(self, p: Json) -> Json:
        return self._send_file(p, "document", 50)

    async def _api_send_photo(self, p: Json) -> Json:
        return self._send_file(p, "photo", 10)

    async def _api_send_voice(self, p: Json) -> Json:
        return self._send_file(p, "voice", 50)

    async def _api_edit_message_text(self, p: Json) -> Json:
        content = self._content(p, "text", "MESSAGE_TOO_LONG")
        return self._edit(p, content, "text", "entities", "reply_markup")

    async def _api_edit_message_reply_markup(self, p: Json) -> Json:
        return self._edit(p, self._keyboard(p), "reply_markup")

    async def _api_delete_message(self, p: Json) -> bool:
        chat, message = self._message(p, "delete")
        if post := chat.posts.pop(message["message_id"], None):
            posts = self.posts[post.chat]  # searched from the end: deletions are of recent posts
            del posts[next(i for i in reversed(range(len(posts))) if posts[i] is post)]
        elif chat.info["id"] < 0:
            raise ApiError("message can't be deleted")
        del chat.messages[message["message_id"]]
        return True

    async def _api_send_message_draft(self, p: Json) -> bool:
        content, chat = self._content(p, "text", "MESSAGE_TOO_LONG", optional=True), self._chat(p)
        if chat.info["id"] < 0:
            raise ApiError("TEXTDRAFT_PEER_INVALID")
        if not _int(p.get("draft_id")):
            raise ApiError("RANDOM_ID_INVALID")
        self._topic(chat, p)
        self._spend(chat, "draft", "drafts")
        if "text" in content:
            self.shown[p["chat_id"]].append((time.monotonic(), content["text"]))
        return True

    async def _api_send_chat_action(self, p: Json) -> bool:
        if not ACTION.fullmatch(p.get("action", "")):
            raise ApiError("wrong parameter action in request")
        self._spend(self._chat(p), "draft", "drafts")
        self.actions[p["chat_id"]].append((time.monotonic(), p["action"]))
        return True

    async def _api_set_message_reaction(self, p: Json) -> bool:
        self._message(p, "react")
        given = p.get("reaction") or []
        if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
            raise ApiError("can't parse reaction types JSON object")
        emoji = [str(item.get("emoji")).replace("\ufe0f", "") for item in given]
        if len(emoji) > 1 or not REACTIONS.issuperset(emoji):
            raise ApiError("REACTIONS_TOO_MANY" if len(emoji) > 1 else "REACTION_INVALID")
        self.reactions[p["chat_id"], p["message_id"]] = emoji
        return True

    async def _api_answer_callback_query(self, p: Json) -> bool:
        if self.answers.get(key := p.get("callback_query_id", ""), {}) is not None:
            raise ApiError("query is too old and response timeout expired or query ID is invalid")
        if len(p.get("text", "")) > 200:
            raise ApiError("MESSAGE_TOO_LONG")
        self.answers[key] = p
        return True

    def _scope(self, p: Json) -> str:
        scope = p.get("scope") or {"type": "default"}
        return json.dumps(scope, sort_keys=True) + p.get("language_code", "")

    async def _api_set_my_commands(self, p: Json) -> bool:
        commands = p.get("commands") or []
        if not isinstance(commands, list) or not all(isinstance(c, dict) for c in commands):
            raise ApiError("can't parse commands JSON object")
        if len(commands) > 100:
            raise ApiError("BOT_COMMANDS_TOO_MUCH")
        if not all(re.fullmatch(r"/?[a-z0-9_]{1,32}", c.get("command", "")) for c in commands):
            raise ApiError("BOT_COMMAND_INVALID")
        if not all(1 <= len(c.get("description", "").strip()) <= 256 for c in commands):
            raise ApiError("BOT_COMMAND_DESCRIPTION_INVALID")
        self.commands[self._scope(p)] = commands
        return True

    async def _api_delete_my_commands(self, p: Json) -> bool:
        self.commands.pop(self._scope(p), None)
        return True

    async def _api_get_my_commands(self, p: Json) -> list[Json]:
        return self.commands.get(self._scope(p), [])

    async def _api_get_file(self, p: Json) -> Json:
        if not (file := self._files.get(key := p.get("file_id", ""))):
            raise ApiError("invalid file_id")
        if (size := len(file.data)) > 20 * 2**20:
            raise ApiError("file is too big")
        path = f"files/{key}{re.sub(r'[^.a-zA-Z0-9]', '', PurePosixPath(file.name).suffix)}"
        return {"file_id": key, "file_unique_id": f"u{key}", "file_size": size, "file_path": path}

    async def _download(self, request: web.Request) -> web.Response:
        file = self._files.get(request.match_info["name"].partition(".")[0])
        if not file or request.match_info["token"] != TOKEN or len(file.data) > 20 * 2**20:
            return self._refuse(ApiError("Not Found", 404))
        return web.Response(body=file.data, content_type="application/octet-stream")
