"""A strict Slack: the Web API over the workspace of slack_socket."""

from __future__ import annotations

import json
import math
import mimetypes
import re
import time
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from aiohttp import web

from tests.simulators.chat import File, Post
from tests.simulators.slack_socket import (
    AS_BOT,
    BOT,
    BOT_USER,
    SIGNING_SECRET,
    TEAM,
    Hook,
    Json,
    Workspace,
)

BOT_TOKEN, APP_TOKEN = "xoxb-sim-not-a-secret", "xapp-sim-not-a-secret"
TEXT_LIMIT, MARKDOWN_LIMIT = 4_000, 12_000
_PING = re.compile(r"<(?:!(channel|here|everyone)|(?:@|!subteam\^)([UWS][A-Z0-9]+))(?:\|[^>]*)?>")
_BARE_PING = re.compile(r"(?<![\w<])@(channel|here|everyone)\b")
_FENCED = re.compile(r"^ *(```|~~~).*?(?:^ *\1|\Z)", re.MULTILINE | re.DOTALL)
_OWN_BLOCK = re.compile(r"^ {0,3}(?:#{1,6} .*|[-*_]{3,} *$|(?:\|.*\n?)+)", re.MULTILINE)
_FAULTS = {401: "invalid_auth", 403: "restricted_action", 404: "channel_not_found"}


class Refusal(Exception):
    """An `ok: false` answer. It counts as a violation unless a correct client can get it too."""

    def __init__(self, error: str, why: str = "", *, blame: bool = True) -> None:
        super().__init__(f"{error} ({why})" if why else error)
        self.error, self.why, self.blame = error, why, blame


def need(holds: object, error: str, why: str = "", *, blame: bool = True) -> None:
    if not holds:
        raise Refusal(error, why, blame=blame)


def objects(value: object, error: str) -> list[Json]:
    """An array argument, which a form carries as JSON text."""
    try:
        items = json.loads(value or "[]") if isinstance(value, str) else value or []
    except ValueError:
        raise Refusal(error, "not JSON") from None
    need(isinstance(items, list) and all(isinstance(i, dict) for i in items), error)
    return items


def pings(text: str, bare: bool = False) -> list[str]:
    found = [a or b for a, b in _PING.findall(text)] + (_BARE_PING.findall(text) if bare else [])
    return ["everyone" if who == "channel" else who for who in found]


def expanded(markdown: str) -> int:
    """The blocks Slack makes of Markdown: one per heading, rule, table and stretch between."""
    between = _OWN_BLOCK.split(_FENCED.sub("code", markdown))
    return len(between) - 1 + sum(1 for stretch in between if stretch.strip())


class Content:
    """The text, blocks or markdown_text of a request, checked and read as a person would."""

    def __init__(self, args: Json) -> None:
        text, markdown = str(args.get("text") or ""), str(args.get("markdown_text") or "")
        self.blocks = objects(args.get("blocks"), "invalid_blocks_format")
        need(not (markdown and (text or self.blocks)), "markdown_text_conflict")
        need(len(markdown) <= MARKDOWN_LIMIT, "msg_too_long", "markdown_text over 12,000")
        bare = args.get("link_names") in (True, "1", "true") or args.get("parse") == "full"
        self.pings = pings(text or markdown, bare)
        self.buttons: Json = {}
        self._ids: set[tuple[str, ...]] = set()
        lines = [line for i, block in enumerate(self.blocks) for line in self._block(i, block)]
        sources = [b["text"] for b in self.blocks if b["type"] == "markdown"]
        total = sum(map(len, sources))
        need(total <= MARKDOWN_LIMIT, "msg_too_long", "markdown blocks over 12,000 in all")
        count = len(self.blocks) + sum(expanded(s) - 1 for s in sources) + expanded(markdown)
        need(count <= 50, "invalid_blocks", "more than 50 blocks, with Markdown expanded")
        need(sum(map(len, lines)) <= 13_000, "msg_blocks_too_long", "blocks over 13,000 in all")
        self.text = "\n".join(lines) if self.blocks else text or markdown
        self.fields: Json = {"text": text or self.text}  # those of the stored message
        self.fields |= {"blocks": self.blocks} if self.blocks else {}

    def _block(self, index: int, block: Json) -> Iterator[str]:
        kind, block_id = block.get("type"), str(block.get("block_id") or f"b{index}")
        self._unique(block_id)
        elements = objects(block.get("elements"), "invalid_blocks")
        if kind == "markdown":
            text = block.get("text")
            need(isinstance(text, str) and text, "invalid_blocks", "markdown needs a string")
            self.pings += pings(block["text"])
            yield block["text"]
        elif kind == "section":
            fields = objects(block.get("fields"), "invalid_blocks")
            need(len(fields) <= 10, "invalid_blocks", "more than 10 fields")
            if "text" in block or not fields:
                yield self._text(block.get("text"), 3000)
            yield from (self._text(item, 2000) for item in fields)
            self._button(block_id, block.get("accessory"))
        elif kind == "header":
            yield self._text(block.get("text"), 150, plain=True)
        elif kind == "context":
            need(1 <= len(elements) <= 10, "invalid_blocks", "a context has 1 to 10 elements")
            yield from (self._text(e, 3000) for e in elements if e.get("type") != "image")
        elif kind == "actions":
            need(1 <= len(elements) <= 25, "invalid_blocks", "actions have 1 to 25 elements")
            for element in elements:
                self._button(block_id, element)
        elif kind in ("rich_text", "table"):
            yield self._rich(block)
        else:
            known = ("divider", "image", "context_actions", "task_card", "plan")
            need(kind in known, "invalid_blocks", f"block type {kind!r} is unknown here")

    def _unique(self, *ids: str) -> None:
        fresh = ids not in self._ids and len(ids[-1]) <= 255
        need(fresh, "invalid_blocks", f"id {ids[-1][:40]!r} is repeated or over 255")
        self._ids.add(ids)

    def _text(self, item: Any, limit: int, plain: bool = False) -> str:
        kinds = ("plain_text",) if plain else ("plain_text", "mrkdwn")
        need(isinstance(item, dict) and item.get("type") in kinds, "invalid_blocks", f"not {kinds}")
        text = item.get("text")
        need(isinstance(text, str) and 0 < len(text) <= limit, "invalid_blocks", f"1 to {limit}")
        if item["type"] == "mrkdwn":
            self.pings += pings(text, bare=not item.get("verbatim"))
        return text

    def _button(self, block_id: str, item: Any) -> None:
        if isinstance(item, dict) and item.get("type") == "button":
            label, value = self._text(item.get("text"), 75, plain=True), item.get("value", "-")
            need(isinstance(value, str) and 0 < len(value) <= 2000, "invalid_blocks", "value")
            need(item.get("style", "danger") in ("primary", "danger"), "invalid_blocks", "style")
            action_id = str(item.get("action_id") or f"a{len(self._ids)}")
            self._unique(block_id, action_id)
            self.buttons[label] = item | {"block_id": block_id, "action_id": action_id}

    def _rich(self, node: Any) -> str:
        if isinstance(node, list):
            return "".join(map(self._rich, node))
        need(isinstance(node, dict), "invalid_blocks", "rich text")
        if node.get("type") in ("user", "broadcast"):
            text = f"<@{node['user_id']}>" if "user_id" in node else f"<!{node.get('range')}>"
            self.pings += pings(text)
            return text
        inner = node.get("elements") or node.get("rows")
        return self._rich(inner) if inner else str(node.get("text") or node.get("url") or "")


@dataclass
class Stream:
    mode: str | None = None  # "markdown_text" or "chunks", whichever came first
    born: float = field(default_factory=time.monotonic)


class Slack(Workspace):
    name = "slack"

    def __init__(self, *, flood_limits: bool = True) -> None:
        super().__init__(flood_limits=flood_limits)
        #: The methods that take a status from `faults`.
        self.fault_methods = {"chat.postMessage", "chat.startStream"}
        self.stream_lifetime = 300.0
        #: The open streams, by post id.
        self.streams: dict[str, Stream] = {}
        #: Who alone sees an ephemeral message, by post id. Such messages are in `posts` too.
        self.ephemeral: dict[str, str] = {}
        #: The bot's reactions by (chat, message id), and its statuses by (chat, thread).
        self.reactions: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
        self.statuses: dict[tuple[str, str | None], str] = {}
        self._own: dict[str, Post] = {}
        self._uploads: dict[str, tuple[str, bytes | None]] = {}
        self._buckets: dict[tuple[str, str], tuple[float, float]] = {}
        table: list[tuple[str, Callable[[Json], Json], int, str]] = [  # calls a minute; required
            ("apps.connections.open", self._connections_open, 50, ""),
            ("auth.test", self._auth_test, 600, ""),
            ("chat.postMessage", self._post_message, 300, "channel"),
            ("chat.postEphemeral", self._post_ephemeral, 100, "channel user"),
            ("chat.update", self._update, 50, "channel ts"),
            ("chat.delete", self._delete, 50, "channel ts"),
            ("chat.startStream", self._start_stream, 20, "channel thread_ts"),
            ("chat.appendStream", self._append_stream, 100, "channel ts"),
            ("chat.stopStream", lambda a: self._append_stream(a, stop=True), 20, "channel ts"),
            ("assistant.threads.setStatus", self._set_status, 600, "channel_id thread_ts status"),
            ("reactions.add", lambda a: self._react(a, True), 50, "channel timestamp name"),
            ("reactions.remove", lambda a: self._react(a, False), 20, "channel timestamp name"),
            ("users.info", self._users_info, 100, "user"),
            ("users.conversations", self._users_conversations, 50, "types"),
            ("conversations.open", self._conversations_open, 50, "users"),
            ("conversations.info", self._conversations_info, 50, "channel"),
            ("conversations.members", self._conversations_members, 100, "channel"),
            ("conversations.history", lambda a: self._page(a, None), 50, "channel"),
            ("conversations.replies", lambda a: self._page(a, a["ts"]), 50, "channel ts"),
            ("files.getUploadURLExternal", self._upload_url, 100, "filename length"),
            ("files.completeUploadExternal", self._complete_upload, 100, "files"),
            ("files.delete", self._delete_file, 50, "file"),
        ]
        self._shares: dict[str, Post] = {}  # by file, the bot's post that shows it
        self._methods = {name: (run, required.split()) for name, run, _, required in table}
        #: (calls a minute, burst) by method: for the whole workspace, and for each chat.
        self.rates = {name: (rate, rate) for name, _, rate, _ in table}
        self.chat_rates = {"chat.postMessage": (60, 5), "assistant.threads.setStatus": (60, 5)}

    def env(self) -> dict[str, str]:
        env = {"SLACK_BOT_TOKEN": BOT_TOKEN, "SLACK_API_URL": f"{self.url}/api/"}
        if not self.request_url:
            return env | {"SLACK_APP_TOKEN": APP_TOKEN}
        port = str(urlsplit(self.request_url).port)
        return env | {"SLACK_SIGNING_SECRET": SIGNING_SECRET, "SLACK_HTTP_PORT": port}

    def routes(self, app: web.Application) -> None:
        app.router.add_route("*", "/api/{method}", self._api)
        app.router.add_get("/link/", self._socket)
        app.router.add_post("/hooks/{key}", self._hook)
        app.router.add_post("/upload/{id}", self._upload)
        app.router.add_get("/files-pri/{team}-{id}/{name:.+}", self._download)

    async def _api(self, request: web.Request) -> web.Response:
        method = request.match_info["method"]
        if method not in self._methods:
            self.unsupported.append(method)
            return web.json_response({"ok": False, "error": "unknown_method", "req_method": method})
        run, required = self._methods[method]
        try:
            args = await self._arguments(request, method)
            if self.flood_limits and (wait := self._throttle(method, args)):
                self.throttled += 1
                return self._failure(429, wait)
            if self.faults and method in self.fault_methods:
                return self._failure(self.faults.popleft(), 1)
            for name in required:
                need(isinstance(args.get(name), str), "invalid_arguments", f"needs string {name}")
            return web.json_response({"ok": True} | run(args))
        except Refusal as no:
            if no.blame:
                self.violations.append(f"{method}: {no}")
            detail = {"response_metadata": {"messages": [f"[ERROR] {no.why}"]}} if no.why else {}
            return web.json_response({"ok": False, "error": no.error} | detail)

    async def _arguments(self, request: web.Request, method: str) -> Json:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if request.content_type == "application/json":
            try:
                body = json.loads(await request.read() or b"{}")
            except ValueError:
                raise Refusal("invalid_json") from None
            need(isinstance(body, dict), "json_not_object")
        else:
            body = dict(await request.post())
            token = token or str(body.pop("token", ""))
        need(token, "not_authed")
        need(token in (BOT_TOKEN, APP_TOKEN), "invalid_auth")
        need((token == APP_TOKEN) == (method == "apps.connections.open"), "not_allowed_token_type")
        return {**request.query, **body}

    def _failure(self, status: int, wait: int) -> web.Response:
        error = "ratelimited" if status == 429 else _FAULTS.get(status, "internal_error")
        headers = {"Retry-After": str(wait)} if status == 429 else None
        return web.json_response({"ok": False, "error": error}, status=status, headers=headers)

    def _throttle(self, method: str, args: Json) -> int:
        """Take one call from each bucket that applies, or return the seconds to wait."""
        limits = {(method, ""): self.rates[method]}
        if method in self.chat_rates:
            chat = str(args.get("channel") or args.get("channel_id")).replace("U", "D", 1)
            limits[method, chat] = self.chat_rates[method]
        now, wait, after = time.monotonic(), 0.0, {}
        for key, (rate, burst) in limits.items():
            left, then = self._buckets.get(key, (burst, now))
            left = min(burst, left + (now - then) * rate / 60)
            wait, after[key] = max(wait, (1 - left) * 60 / rate), (left - 1, now)
        if not wait:
            self._buckets.update(after)
        return math.ceil(wait)

    def _person(self, user: object) -> int:
        need(re.fullmatch(r"U[0-9]{10}", str(user)), "user_not_found")
        return int(str(user)[1:])

    def _chat(self, chat: str, *, or_user: bool = False) -> str:
        need(re.fullmatch(r"[CDU][0-9]{10}", chat), "channel_not_found")
        need(or_user or chat[0] != "U", "channel_not_found", "a user id where a DM id is needed")
        need(chat[0] != "C" or chat in self._chats, "not_in_channel")
        return chat.replace("U", "D")

    def _thread(self, chat: str, args: Json) -> str | None:
        thread = self._root(chat, args.get("thread_ts"))
        if args.get("thread_ts") and not thread:
            self.violations.append(f"thread_ts {args['thread_ts']!r} is no message in {chat}")
        return thread

    def _mine(self, args: Json, error: str) -> Post:
        need((self._chat(args["channel"]), args["ts"]) in self._messages, "message_not_found")
        need(args["ts"] in self._own, error)
        return self._own[args["ts"]]

    def _publish(
        self, chat: str, args: Json, content: Content, only: str = "", **more: Any
    ) -> Post:
        thread, message = self._thread(chat, args), AS_BOT | content.fields | more
        if only:
            message["ts"] = self._ts()
            self.ephemeral[message["ts"]] = only
        else:
            self._add(chat, message, thread)
            self._emit(chat, message)
            self.statuses.pop((chat, thread), None)
        post = self._own[message["ts"]] = Post(chat, message["ts"], "", args, thread)
        post.reply_to, post.only_for = thread, only or None
        self.posts[chat].append(post)
        self._show(post, args, content)
        return post

    def _show(self, post: Post, args: Json, content: Content) -> None:
        post.text, post.payload, post.buttons = content.text, args, content.buttons
        post.pings = list(dict.fromkeys(post.pings + content.pings))  # an edit takes none back
        post.edited = time.monotonic()
        if post.text:
            self.shown[post.chat].append((post.edited, post.text))

    def _rewrite(self, post: Post, args: Json, content: Content, echo: bool = True) -> None:
        self._show(post, args, content)
        if old := self._messages.get((post.chat, post.id)):
            new = {k: v for k, v in old.items() if k != "blocks"} | content.fields
            self._messages[post.chat, post.id] = new
            if echo:
                self._notice(post.chat, "message_changed", old, message=new)

    def _receipt(self, post: Post) -> Json:
        return {"channel": post.chat, "ts": post.id, "message": self._messages[post.chat, post.id]}

    def _content(self, args: Json) -> Content:
        need(len(str(args.get("text") or "")) <= 40_000, "msg_too_long", "text over 40,000")
        content = Content(args)
        need(content.blocks or content.text.strip(), "no_text")
        return content

    def _connections_open(self, args: Json) -> Json:
        self._tickets.add(ticket := self._ts())
        return {"url": f"ws{self.url.removeprefix('http')}/link/?ticket={ticket}"}

    def _auth_test(self, args: Json) -> Json:
        ids = {"team_id": TEAM, "user_id": BOT_USER, "bot_id": BOT}
        return ids | {"url": f"{self.url}/", "team": "Sim", "user": "simbot"}

    def _post_message(self, args: Json) -> Json:
        chat, text = self._chat(args["channel"], or_user=True), str(args.get("text") or "")
        if len(text) > 40_000:
            self.violations.append("chat.postMessage: text over 40,000 was cut off")
            args = args | {"text": (text := text[:40_000])}
        parts = [self._content(args)]
        if len(text) > TEXT_LIMIT and not parts[0].blocks:  # Slack makes several messages of it
            cuts = range(0, len(text), TEXT_LIMIT)
            parts = [Content(args | {"text": text[i : i + TEXT_LIMIT]}) for i in cuts]
        return self._receipt([self._publish(chat, args, part) for part in parts][-1])

    def _post_ephemeral(self, args: Json) -> Json:
        chat = self._chat(args["channel"])
        need(re.fullmatch(r"U[0-9]{10}", args["user"]), "user_not_in_channel")
        if (thread := args.get("thread_ts")) and not self._order[chat, thread]:
            self.violations.append("chat.postEphemeral: not shown in a thread without replies")
        return {"message_ts": self._publish(chat, args, self._content(args), args["user"]).id}

    def _update(self, args: Json) -> Json:
        post = self._mine(args, "cant_update_message")
        need(not self._streaming(post), "streaming_state_conflict")
        size = len(str(args.get("text") or "").encode(errors="replace"))
        need(size <= TEXT_LIMIT, "msg_too_long", "text over 4,000 bytes")
        self._rewrite(post, args, content := self._content(args))
        self.streams.pop(post.id, None)
        return self._receipt(post) | {"text": content.fields["text"]}

    def _delete(self, args: Json) -> Json:
        self._remove(post := self._mine(args, "cant_delete_message"))
        self.streams.pop(post.id, None)
        return {"channel": post.chat, "ts": post.id}

    def _streaming(self, post: Post) -> bool:
        stream = self.streams.get(post.id)
        return stream is not None and time.monotonic() - stream.born < self.stream_lifetime

    def _grow(self, stream: Stream, text: str, args: Json) -> Content:
        """A stream's text with what `args` adds. Task and plan chunks show nothing here."""
        chunks, more = objects(args.get("chunks"), "invalid_chunks"), args.get("markdown_text")
        need(not (chunks and more), "cannot_provide_both_markdown_text_and_chunks")
        mode = "chunks" if chunks else "markdown_text" if more else stream.mode
        need(stream.mode in (None, mode), "streaming_mode_mismatch")
        for chunk in chunks:
            if chunk.get("type") == "markdown_text" and isinstance(chunk.get("text"), str):
                text += chunk["text"]
            else:
                need(
                    chunk.get("type") in ("task_update", "plan_update", "blocks"), "invalid_chunks"
                )
        content = Content({"markdown_text": text + str(more or "")})
        stream.mode = mode
        return content

    def _start_stream(self, args: Json) -> Json:
        chat, stream = self._chat(args["channel"]), Stream()
        need(self._root(chat, args["thread_ts"]), "invalid_thread_ts")
        if chat[0] == "C":
            need(args.get("recipient_team_id"), "missing_recipient_team_id")
            need(args.get("recipient_user_id"), "missing_recipient_user_id")
            need(args["recipient_team_id"] == TEAM, "team_not_found")
            self._person(args["recipient_user_id"])
        post = self._publish(chat, args, self._grow(stream, "", args))
        self.streams[post.id] = stream
        return {"channel": chat, "ts": post.id}

    def _append_stream(self, args: Json, stop: bool = False) -> Json:
        post = self._mine(args, "message_not_owned_by_app")
        need(post.id in self.streams, "message_not_in_streaming_state")
        need(self._streaming(post), "message_not_in_streaming_state", blame=False)  # expired
        need(stop or args.get("markdown_text") or args.get("chunks"), "no_text")
        below = Content({"blocks": args.get("blocks") if stop else None})
        content = self._grow(self.streams[post.id], post.text, args)
        if below.blocks:
            content.text = "\n".join(filter(None, (content.text, below.text)))
            content.buttons, content.pings = below.buttons, content.pings + below.pings
            content.fields["blocks"] = below.blocks
        self._rewrite(post, args, content, echo=stop)
        if not stop:
            return {"channel": post.chat, "ts": post.id}
        del self.streams[post.id]
        return self._receipt(post)

    def _set_status(self, args: Json) -> Json:
        chat = self._chat(args["channel_id"])
        need(thread := self._root(chat, args["thread_ts"]), "invalid_thread_ts")
        self.statuses[chat, thread] = args["status"]
        if not args["status"]:
            del self.statuses[chat, thread]
        return {}

    def _react(self, args: Json, add: bool) -> Json:
        key, name = (self._chat(args["channel"]), args["timestamp"]), args["name"]
        need(key in self._messages, "message_not_found")
        need(re.fullmatch(r"[a-z0-9_+'-]+(::skin-tone-[2-6])?", name), "invalid_name")
        error = "already_reacted" if add else "no_reaction"
        need((name in self.reactions[key]) != add, error, blame=False)
        self.reactions[key] ^= {name}
        return {}

    def _users_info(self, args: Json) -> Json:
        is_bot = args["user"] == BOT_USER
        number = -1 if is_bot else self._person(args["user"])
        name, chosen = "simbot" if is_bot else f"user{number}", self.names.get(number, "")
        user = {"id": args["user"], "team_id": self.team_id(number), "name": name, "is_bot": is_bot}
        user["tz"] = self.zones.get(number, "UTC")
        if args.get("include_locale") in (True, "true", "1"):
            user["locale"] = self.languages.get(number, "en-US")
        real = {"real_name": chosen or name.title()}
        return {"user": user | real | {"profile": real | {"display_name": chosen}}}

    def _users_conversations(self, args: Json) -> Json:
        need(args["types"] == "im", "invalid_types", "only DMs are listed here")
        chats = [chat for chat in sorted(self._chats) if chat[0] == "D"]
        return {"channels": [{"id": chat, "is_im": True, "user": f"U{chat[1:]}"} for chat in chats]}

    def _conversations_open(self, args: Json) -> Json:
        return {"channel": {"id": self.chat_id(self._person(args["users"]))}}

    def _conversations_info(self, args: Json) -> Json:
        chat = self._chat(args["channel"])
        if chat[0] == "D":
            return {"channel": {"id": chat, "is_im": True, "user": f"U{chat[1:]}"}}
        flags = {"is_im": False, "is_channel": True, "is_private": False, "is_member": True}
        return {"channel": {"id": chat, "name": self._chat_name(chat)} | flags | self.about[chat]}

    def _conversations_members(self, args: Json) -> Json:
        chat, limit = self._chat(args["channel"]), str(args.get("limit") or 100)
        need(limit.isdecimal(), "invalid_arguments", "limit")
        people = self.members[chat] if chat[0] == "C" else [int(chat[1:])]
        everyone, size = sorted([BOT_USER, *map(self.user_id, people)]), int(limit) or 100
        rest = everyone[bisect_right(everyone, str(args.get("cursor") or "")) :]
        cursor = rest[size - 1] if len(rest) > size else ""
        return {"members": rest[:size], "response_metadata": {"next_cursor": cursor}}

    def _page(self, args: Json, ts: str | None) -> Json:
        """History, newest first; or with `ts` a thread, oldest first and led by its parent."""
        chat, limit = self._chat(args["channel"]), str(args.get("limit") or 100)
        need(limit.isdecimal(), "invalid_arguments", "limit")
        thread, size = self._root(chat, ts), min(int(limit) or 100, 999)
        need(thread or ts is None, "thread_not_found")
        order, closed = self._order[chat, thread], args.get("inclusive") in (True, "1", "true")
        low = (bisect_left if closed else bisect_right)(order, str(args.get("oldest") or ""))
        high = (bisect_right if closed else bisect_left)(order, str(args.get("latest") or "~"))
        cursor = str(args.get("cursor") or "")  # the last ts of the page before
        if thread:
            low = max(low, bisect_right(order, cursor))
            page = order[low : min(high, low + size)]
        else:
            high = min(high, bisect_left(order, cursor or "~"))
            page = order[max(low, high - size) : high][::-1]
        more = high - low > size
        keys = [(chat, t) for t in (thread, *page)]
        messages = [self._messages[key] for key in keys if key in self._messages]
        meta = {"response_metadata": {"next_cursor": page[-1]}} if more else {}
        return {"messages": messages, "has_more": more} | meta

    def _upload_url(self, args: Json) -> Json:
        need(args["length"].isdecimal() and int(args["length"]), "missing_argument", "length")
        file_id = f"F{next(self._serial):010d}"
        self._uploads[file_id] = args["filename"], None
        return {"upload_url": f"{self.url}/upload/{file_id}", "file_id": file_id}

    async def _upload(self, request: web.Request) -> web.Response:
        if (file_id := request.match_info["id"]) not in self._uploads:
            self.violations.append(f"upload: {file_id} is not an open upload")
            return web.Response(status=404)
        if request.content_type == "multipart/form-data":
            parts = (await request.post()).values()
            data = b"".join(p.file.read() for p in parts if isinstance(p, web.FileField))
        else:
            data = await request.read()
        self._uploads[file_id] = self._uploads[file_id][0], data
        return web.Response(text=f"OK - {len(data)}")

    def _complete_upload(self, args: Json) -> Json:
        files: dict[str, File] = {}
        for item in objects(args["files"], "invalid_arguments"):
            name, data = self._uploads.get(str(item.get("id")), ("", None))
            need(data, "file_not_found", "not uploaded, or completed before")
            kind = mimetypes.guess_type(name)[0] or "application/octet-stream"
            files[item["id"]] = File(name, kind, data or b"")
        need(files, "invalid_arguments", "no files")
        target, comment = (
            args.get("channel_id") or args.get("channels"),
            args.get("initial_comment"),
        )
        chat = self._chat(str(target), or_user=not args.get("channel_id")) if target else None
        content = Content({"text": comment} if comment else {"blocks": args.get("blocks")})
        hosted = [self._host(file_id, file) for file_id, file in files.items()]
        for file_id in files:
            del self._uploads[file_id]
        if chat:
            post = self._publish(chat, args, content, subtype="file_share", files=hosted)
            post.files = list(files.values())
            self._shares |= dict.fromkeys(files, post)
        return {"files": hosted}

    def _delete_file(self, args: Json) -> Json:
        """A message that held only the file goes with it."""
        file_id = args["file"]
        need(file_id in self._files or file_id not in self._shares, "file_deleted")
        need(file_id in self._files, "file_not_found")
        need(post := self._shares.get(file_id), "cant_delete_file")
        post.files.remove(self._files.pop(file_id))
        if not (post.files or post.text):
            self._remove(post)
        return {}

    async def _download(self, request: web.Request) -> web.Response:
        if request.headers.get("Authorization") != f"Bearer {BOT_TOKEN}":
            self.violations.append("download: no valid bot token, so a sign-in page was served")
            return web.Response(
                text="<!DOCTYPE html><title>Sign in</title>", content_type="text/html"
            )
        if not (file := self._files.get(request.match_info["id"])):
            return web.Response(status=404)
        return web.Response(body=file.data, headers={"Content-Type": file.media_type})

    async def _hook(self, request: web.Request) -> web.Response:
        hook = self._hooks.get(request.match_info["key"])
        if not hook or hook.uses >= 5 or time.monotonic() - hook.born > 1800:
            self.violations.append("response_url: used over 5 times or after 30 minutes")
            return web.Response(status=404, text="used_url")
        hook.uses += 1
        try:
            body = await request.json()
        except ValueError:
            body = None
        error = self._respond(hook, body)
        return web.Response(status=400 if error else 200, text=error or "ok")

    def _respond(self, hook: Hook, body: Any) -> str | None:
        try:
            need(isinstance(body, dict), "invalid_payload")
            if hook.post and body.get("delete_original") in (True, "true"):
                self._remove(hook.post)
            elif hook.post and body.get("replace_original", True) in (True, "true"):
                self._rewrite(hook.post, body, self._content(body))
            else:
                only = "" if body.get("response_type") == "in_channel" else hook.user
                self._publish(hook.chat, body, self._content(body), only)
        except Refusal as no:
            self.violations.append(f"response: {no}")
            return no.error
        return None
