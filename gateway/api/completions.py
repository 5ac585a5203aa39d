"""Admits a call, and watches its turn. That runs in this process and is never queued: a queue
would store the client's history, and nobody could be given the answer after a crash."""

import asyncio
import time
from collections import Counter
from contextlib import suppress

from aiohttp import web

from agent_core.billing.ledger import OverBudget
from agent_core.context import Context
from agent_core.entries import Entry
from agent_core.turn.rights import CHANGES, RightsLost
from agent_core.util import sanitize
from agent_core.util.language import LANGUAGE
from channels.base import Address, IncomingMessage
from gateway.api import intake, request, response, turn
from gateway.api.chat import ProgramChat
from gateway.api.errors import ApiError, explained, invalid
from gateway.config.logs import TURN
from gateway.inbound.reading import Refused, entry_for
from gateway.runtime import Gateway
from gateway.worker import turn_log
from gateway.worker.dispatcher import MAX_PER_PERSON

TICK = 0.1  # seconds between a stream's pieces, and between looks for a hang-up or lost rights


class Completions:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._running = gateway, Counter[str]()
        self._changes: object = None
        self._looked = 0.0

    async def create(self, http: web.BaseRequest, ctx: Context) -> web.StreamResponse:
        gateway, running, person = self._gateway, self._running, ctx.person
        if running[person] >= MAX_PER_PERSON or running.total() >= gateway.settings.max_turns:
            why = f"Too many calls are running. One person can have {MAX_PER_PERSON} at once."
            raise ApiError(429, "rate_limit_exceeded", why, wait=2)
        TURN.set(ctx.turn.id)
        LANGUAGE.set(ctx.language)
        running[person] += 1
        try:
            await intake.count(gateway, person, gateway.settings.rate_limit)
            asked = request.read(await intake.body_of(http, request.MAX_BYTES))
            return await self._answer(http, ctx, asked, self._entry(ctx, asked))
        finally:
            running[person] -= 1
            if not running[person]:
                del running[person]

    def _entry(self, ctx: Context, asked: request.Completion) -> Entry:
        """The last user message, under the rules for any message. It is never a command."""
        said = next((m.text for m in reversed(asked.messages) if m.role == "user"), "")
        settings = self._gateway.settings
        text = sanitize.clean(said[: settings.max_message_length]).strip() or "(no text)"
        message = IncomingMessage(ctx.turn.id, "", Address(ctx.room.chat), said)
        try:
            entry = entry_for(message, ctx.origin, text, None, settings)
        except Refused as refusal:
            raise invalid("messages", refusal.why) from None
        entry["name"] = "api"  # in the audit log
        return entry

    async def _answer(
        self, http: web.BaseRequest, ctx: Context, asked: request.Completion, entry: Entry
    ) -> web.StreamResponse:
        agent = self._gateway.agent
        ctx.chat = chat = ProgramChat(self._gateway, asked)
        stream = response.Stream(http, ctx.turn) if asked.stream else None
        task = asyncio.create_task(turn.answer(agent, ctx, chat, asked, entry))
        try:
            seen: object = ...
            while not (await asyncio.wait([task], timeout=TICK))[0]:
                if not http.transport or http.transport.is_closing():
                    raise ConnectionError
                if seen != (seen := await self._rights_changes()):
                    await ctx.rights.confirm()
                if stream:
                    piece = chat.delta()
                    await chat.mark_if_private(ctx)
                    await stream.more(piece)
            answer = task.result()
            if not stream:
                return response.whole(ctx.turn, answer)
            usage = bool(asked.stream_options and asked.stream_options.include_usage)
            await stream.finish(chat.delta(answer.text), answer, usage=usage)
        except BaseException as error:
            ctx.turn.outcome = _outcome(error)
            task.cancel()
            if not (stream and stream.response.prepared and isinstance(error, Exception)):
                raise
            with suppress(ConnectionError):
                await stream.fail(explained(error, ctx.mask))
        finally:
            if not task.done():  # what it has used so far is charged as it ends
                await asyncio.gather(task, return_exceptions=True)
            agent.store.send(*turn_log.ended(ctx, [entry], agent.features))
        return stream.response

    async def _rights_changes(self) -> object:
        """One read serves all the running calls."""
        if (now := time.monotonic()) - self._looked > TICK:
            self._looked = now
            self._changes = await self._gateway.store.space(CHANGES).get("rights")
        return self._changes


def _outcome(error: BaseException) -> str:
    if isinstance(error, ConnectionError | asyncio.CancelledError):
        return "stopped"
    if isinstance(error, RightsLost):
        return "revoked"
    return "over budget" if isinstance(error, OverBudget) else "failed"
