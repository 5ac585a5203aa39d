"""Our side of a call while it runs: its time-out, its progress, and the server's questions."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NamedTuple

from agent_core.context import Context
from agent_core.features.extensions.mcp import forms
from agent_core.store import Json
from agent_core.turn.events import Activity
from agent_core.util.language import joined
from agent_core.util.text import encodable, one_line

MAX_FORMS = 10  # in one call


class Form(NamedTuple):
    message: str
    schema: Json
    answer: asyncio.Future[Json]


class Caller:
    def __init__(self, ctx: Context, server: str, tool: str, seconds: float) -> None:
        self.ctx, self.seconds, self._server, self._tool = ctx, seconds, server, tool
        self._events: asyncio.Queue[Form | None] = asyncio.Queue()  # None is a sign of life
        self._forms: list[Form] = []
        self.ended = self.abandoned = False

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        if not (self.ended or self.ctx.depth):
            share = f"{max(0, min(1, progress / total)):.0%}" if total else ""
            said = one_line(encodable(self.ctx.mask.secrets(message or "")), 100)
            self.ctx.chat.emit(Activity(joined(" ", [self._tool, share, said])))
        if self._events.empty():
            self._events.put_nowait(None)

    async def ask(self, message: str, schema: Json) -> Json:
        """For the connection's task. The turn's own task asks, so that /stop ends the question."""
        if self.ended or len(self._forms) >= MAX_FORMS:
            return forms.CANCELLED
        self._forms.append(form := Form(message, schema, asyncio.Future()))
        self._events.put_nowait(form)
        return await asyncio.shield(form.answer)

    async def wait(self, request: Coroutine[Any, Any, Json]) -> Json:
        """Raises TimeoutError if the server stays silent. A person's time is not counted."""
        running = asyncio.create_task(request)
        running.add_done_callback(lambda _: self._events.put_nowait(None))
        try:
            while True:
                async with asyncio.timeout(self.seconds):
                    form = await self._events.get()
                if running.done():
                    return running.result()
                if form:
                    await self._fill_in(form, running)
        finally:
            self.ended, self.abandoned = True, running.cancel()
            for unanswered in (one.answer for one in self._forms if not one.answer.done()):
                unanswered.set_result(forms.CANCELLED)

    async def _fill_in(self, form: Form, running: asyncio.Task[Json]) -> None:
        """The question is withdrawn if the server gives up waiting."""
        asking = asyncio.create_task(forms.fill_in(self.ctx, self._server, *form[:2]))
        answer = forms.CANCELLED
        try:
            await asyncio.wait([asking, running], return_when=asyncio.FIRST_COMPLETED)
            with suppress(AttributeError, LookupError, TypeError, ValueError):  # a malformed form
                answer = asking.result() if asking.done() else answer
        finally:
            asking.cancel()
        form.answer.set_result(answer)
