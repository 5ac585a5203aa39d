"""Keep each chat's events in the order of their arrival, whatever look-ups they need."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from channels.transport.containers import Tasks
from channels.transport.payloads import Json

T = TypeVar("T")


class ChatOrder:
    def __init__(self) -> None:
        self._tasks = Tasks()
        self._last: WeakValueDictionary[str, asyncio.Task[Any]] = WeakValueDictionary()
        #: By chat, the batch at the end of its queue, while more can join it.
        self._batches: dict[str, tuple[list[Json], asyncio.Task[None]]] = {}

    def close(self) -> None:
        self._tasks.cancel()

    async def run(self, chat: str, work: Callable[[], Awaitable[T]]) -> T:
        """Do this after all that came before it in the chat."""
        self._batches.pop(chat, None)
        return await asyncio.shield(self._queue(chat, work))

    async def batch(
        self, chat: str, event: Json, take: Callable[[list[Json]], Awaitable[None]]
    ) -> None:
        """Like `run`, but events that wait next to each other share one call of `take`."""
        if chat not in self._batches:
            events: list[Json] = []

            async def work() -> None:
                if chat in self._batches and self._batches[chat][0] is events:
                    del self._batches[chat]
                await take(events)

            self._batches[chat] = events, self._queue(chat, work)
        waiting, task = self._batches[chat]
        waiting.append(event)
        await asyncio.shield(task)

    def _queue(self, chat: str, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        async def after(earlier: asyncio.Task[Any] | None) -> T:
            if earlier and not earlier.done():
                await asyncio.wait([earlier])
            return await work()

        task = self._last[chat] = asyncio.create_task(after(self._last.get(chat)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
