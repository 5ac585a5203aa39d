"""Writes a chat completion: whole, or as server-sent events."""

import asyncio
import time

from aiohttp import web
from pydantic_core import to_json

from agent_core.billing.ledger import prompt_tokens
from agent_core.store import Json
from agent_core.turn.state import Turn
from gateway.api.errors import ApiError
from gateway.api.turn import Answer

MODEL = "miniclaw"
#: Seconds of silence after which a stream gets a comment, so that no proxy closes it.
KEEP_ALIVE = 15
WRITE_SECONDS = 10
_EVENTS = {"Content-Type": "text/event-stream", "Cache-Control": "no-store"}


def _head(turn: Turn, kind: str) -> Json:
    name, now = f"chatcmpl-{turn.id}", int(time.time())
    return {"id": name, "object": kind, "created": now, "model": MODEL}


def _usage(turn: Turn) -> Json:
    """Of all the turn's calls to a model."""
    usage = turn.usage
    read, written = (prompt_tokens(usage), int(usage["output"])) if usage else (0, 0)
    return {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
        "prompt_tokens_details": {"cached_tokens": int(usage.get("cache_read", 0))},
    }


def whole(turn: Turn, answer: Answer) -> web.Response:
    message: Json = {"role": "assistant", "content": answer.text}
    if answer.calls:
        message |= {"content": answer.text or None, "tool_calls": answer.calls}
    choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
    body = _head(turn, "chat.completion") | {"choices": [choice], "usage": _usage(turn)}
    return web.Response(body=to_json(body), content_type="application/json")


class Stream:
    """It begins with its first words, so that an early error still gets its status."""

    def __init__(self, request: web.BaseRequest, turn: Turn) -> None:
        self._request, self._turn, self._wrote = request, turn, time.monotonic()
        self._head = _head(turn, "chat.completion.chunk")
        self.response = web.StreamResponse(headers=_EVENTS | {"X-Accel-Buffering": "no"})

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return self._head | {"choices": [choice]}

    async def _write(self, events: list[Json], then: bytes = b"") -> None:
        if not self.response.prepared:
            await self.response.prepare(self._request)
            events = [self._chunk({"role": "assistant", "content": ""}), *events]
        self._wrote = time.monotonic()
        data = b"".join(b"data: %b\n\n" % to_json(event) for event in events)
        try:
            async with asyncio.timeout(WRITE_SECONDS):
                await self.response.write(data + then)
        except TimeoutError:
            raise ConnectionError("the client has stopped reading") from None

    async def more(self, text: str) -> None:
        if text:
            await self._write([self._chunk({"content": text})])
        elif time.monotonic() - self._wrote > KEEP_ALIVE:
            await self._write([], b": working\n\n")

    async def finish(self, text: str, answer: Answer, *, usage: bool) -> None:
        events = [self._chunk({"content": text})] if text else []
        for index, call in enumerate(answer.calls):
            events.append(self._chunk({"tool_calls": [{"index": index, **call}]}))
        events.append(self._chunk({}, answer.finish_reason))
        if usage:
            events.append(self._head | {"choices": [], "usage": _usage(self._turn)})
        await self._write(events, b"data: [DONE]\n\n")

    async def fail(self, error: ApiError) -> None:
        await self._write([error.body])
