"""Hearing from Telegram, by long polling or a webhook. Nothing is confirmed before it is stored."""

import asyncio
import hashlib
import hmac
import logging
import re
import time
from dataclasses import replace
from functools import partial
from typing import Any

from channels.base import ChannelError, Inbox, IncomingMessage, Misconfigured, TryAgain
from channels.telegram.api import Api
from channels.telegram.events import arrival_in, departure_in, move_in
from channels.telegram.pieces import Pieces
from channels.telegram.reading import COMMENTS, Reader
from channels.telegram.settings import TelegramSettings
from channels.transport.containers import Tasks
from channels.transport.payloads import Json, read_or_skip
from channels.transport.retry import retry

log = logging.getLogger(__name__)

KINDS = ["message", "edited_message", "callback_query", "chat_member"]
POLL_SECONDS = 15
LINKED_SECONDS = 60  # how long it is remembered whether a group is linked to a channel


class Listener:
    def __init__(self, api: Api, inbox: Inbox, bot: Json) -> None:
        self._api, self._inbox, self._reader = api, inbox, Reader(bot, inbox.commands)
        self._bot_id, self._pieces = bot["id"], Pieces()
        self._background = Tasks()
        self._linked: dict[str, bool] = {}
        self._linked_until = 0.0

    async def run(self, settings: TelegramSettings) -> None:
        self._background.spawn(self._register_menus())
        try:
            await (self._serve(settings) if settings.telegram_webhook_url else self._poll())
        finally:
            self._background.cancel()

    async def _register_menus(self) -> None:
        """Telegram shows the one for the app's language, or else the one for none."""
        commands = self._inbox.commands
        names = [name for name in commands if re.fullmatch(r"[a-z0-9_]{1,32}", name)][:100]
        others = {name: self._inbox.translations(commands[name]) for name in names}
        for language in ["", *sorted({code for some in others.values() for code in some})]:
            lines = {name: others[name].get(language, commands[name]).strip() for name in names}
            menu = [{"command": name, "description": lines[name][:256] or name} for name in names]
            await self._try("setMyCommands", {"commands": menu, "language_code": language})

    async def _poll(self) -> None:
        self._inbox.connected()
        offset = None
        while True:
            arguments = {"offset": offset, "timeout": POLL_SECONDS, "allowed_updates": KINDS}
            # A poll that overruns is on a dead connection, so it is made once more at once.
            poll = partial(self._api.call, "getUpdates", arguments, POLL_SECONDS * 1.5)
            updates = await retry(poll, pauses=[0])
            await self._take(updates)
            for update in updates:
                if isinstance(update, dict) and isinstance(update.get("update_id"), int):
                    offset = update["update_id"] + 1

    async def _serve(self, settings: TelegramSettings) -> None:
        from aiohttp import web

        from channels.transport.webhook import serving

        # Derived from the token, so that every process expects the same one.
        derived = hashlib.sha256(f"webhook {settings.telegram_bot_token}".encode()).hexdigest()
        secret = settings.telegram_webhook_secret or derived

        async def receive(request: web.Request) -> web.Response:
            given = request.headers.get("X-Telegram-Bot-Api-Secret-Token", "")
            if not (given.isascii() and hmac.compare_digest(given, secret)):
                return web.Response(status=403)
            try:
                await self._take([await request.json()])
            except ValueError:
                return web.Response(status=400)
            except TryAgain:
                return web.Response(status=503)
            return web.Response()

        host, port = settings.telegram_webhook_host, settings.telegram_webhook_port
        async with serving(receive, host, port, "TELEGRAM_WEBHOOK"):
            await self._register(settings.telegram_webhook_url, secret)
            self._inbox.connected()
            await asyncio.Event().wait()

    async def _register(self, url: str, secret: str) -> None:
        hook = {"url": url, "secret_token": secret, "allowed_updates": KINDS}
        try:
            await self._api.call("setWebhook", hook)
        except (TryAgain, Misconfigured):
            raise
        except ChannelError as fault:
            fix = "Set TELEGRAM_WEBHOOK_URL to a public https:// address, or unset it to poll."
            raise Misconfigured(f"{fault}. {fix}") from None

    async def _take(self, updates: list[Any]) -> None:
        """Return once every update is stored, or found to be of no use."""
        batch, others, presses = [], [], []
        for update in updates:
            if not (message := read_or_skip(self._reader.read, update)):
                others.append(update)
                continue
            album = update.get("message", {}).get("media_group_id")
            batch.append((await self._check_thread(message), album))
            if message.pressed:
                presses.append({"callback_query_id": update["callback_query"]["id"]})
        for update in others:
            if move := read_or_skip(move_in, update):
                await self._inbox.moved(*move)
            elif arrival := read_or_skip(arrival_in, update, self._bot_id):
                await self._inbox.joined(*arrival)
        if batch:
            await self._inbox.accept_all(self._pieces.join(batch))
        for update in others:  # last, so that someone's parting words do not count as a return
            if departure := read_or_skip(departure_in, update, self._bot_id):
                await self._inbox.left(*departure)
        for press in presses:
            self._background.spawn(self._try("answerCallbackQuery", press))

    async def _check_thread(self, message: IncomingMessage) -> IncomingMessage:
        """Only a channel's discussion group has comments. Elsewhere, replies start no thread."""
        to = message.address
        if not (to.thread or "").startswith(COMMENTS) or await self._has_channel(to.chat):
            return message
        to = replace(to, thread=None)
        parent = message.parent and replace(message.parent, address=to)
        return replace(message, address=to, parent=parent)

    async def _has_channel(self, chat: str) -> bool:
        if time.monotonic() > self._linked_until:
            self._linked, self._linked_until = {}, time.monotonic() + LINKED_SECONDS
        if chat not in self._linked:
            try:
                linked = "linked_chat_id" in await self._api.call("getChat", {"chat_id": chat}, 3)
            except ChannelError:
                linked = True  # an answer within the chain of replies is seen either way
            self._linked[chat] = linked
        return self._linked[chat]

    async def _try(self, method: str, arguments: Json) -> None:
        try:
            await self._api.call(method, arguments, timeout=10)
        except ChannelError as fault:
            log.warning("%s failed: %s", method, fault)
