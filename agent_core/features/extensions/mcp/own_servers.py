"""The connections that carry one person's sign-in. They open on demand, and few at a time."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core
from agent_core.features.extensions.mcp.server import START_WAIT, Server
from agent_core.features.extensions.settings import ExtensionSettings
from agent_core.store import Json
from agent_core.tool import Result
from agent_core.util.language import english, joined

if TYPE_CHECKING:
    from agent_core.features.extensions.mcp.adapt import Listed
    from agent_core.features.extensions.mcp.connection import Connection
    from agent_core.features.extensions.mcp.oauth import Login

MAX_PEOPLE = 200  # whose tools are known in one process; the others' are listed again
IDLE_SECONDS = 600
BUSY = "Too many people are using their own servers right now. Try again in a minute."


class OwnServers:
    def __init__(
        self,
        agent: Core,
        settings: ExtensionSettings,
        spawn: Callable[[Coroutine[None, None, None]], asyncio.Task[None]],
    ) -> None:
        self.agent, self.settings, self.spawn = agent, settings, spawn
        self.open: set[OwnServer] = set()
        self._by_person: dict[str, list[OwnServer]] = {}  # the least recently seen first

    def of(self, person: str) -> list[OwnServer]:
        return self._by_person.get(person, [])

    def keep(self, person: str, servers: list[OwnServer]) -> None:
        """These alone are the person's now."""
        for server in set(self._by_person.pop(person, ())) - set(servers):
            server.stop()
        if servers:
            self._by_person[person] = servers
        if len(self._by_person) > MAX_PEOPLE:
            idle = (p for p, some in self._by_person.items() if self.open.isdisjoint(some))
            if (oldest := next(idle, person)) != person:
                self.keep(oldest, [])

    def make_room(self) -> bool:
        if len(self.open) >= self.settings.mcp_connections:
            if not (idle := [server for server in self.open if not server.calls]):
                return False
            min(idle, key=lambda server: server.used).hang_up()
        return True

    def stop(self) -> None:
        for person in list(self._by_person):
            self.keep(person, [])


class OwnServer(Server):
    personal = True

    def __init__(self, pool: OwnServers, shared: Server, login: Login, stamp: str) -> None:
        super().__init__(pool.agent, pool.settings, lambda: None, shared.name, shared.entry)
        self._pool, self._login = pool, login
        self.stamp = stamp  # another sign-in may be to another account, and so has another
        self.calls, self.used = 0, 0.0
        self._session: asyncio.Task[None] | None = None
        self._idle: asyncio.TimerHandle | None = None

    async def get_ready(self) -> None:
        """Its tools must be known before a turn. Only the first turn waits for them."""
        if self.health.fault and self._dial():
            asyncio.get_running_loop().call_later(START_WAIT, self.waited_enough.set)
            self.calls += 1
            try:
                await self.waited_enough.wait()
            finally:
                self._done_with_it()

    def _dial(self) -> bool:
        from agent_core.features.extensions.mcp.connection import Connection

        if self not in self._pool.open:
            if self._stopped or not self._pool.make_room():
                return False
            self._pool.open.add(self)
            how = self._wake.set, self._agent.settings.connector, self._login
            self._attempt = Connection(self.name, self.entry, *how, older=self._older)
            self._session = self._pool.spawn(self._hold(self._attempt, self._session))
        return True

    async def _hold(self, connection: Connection, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await asyncio.wait([earlier])
        await self._connect(connection)
        if self._attempt is connection:
            self.hang_up()
            self._release_waiters()

    def hang_up(self) -> None:
        self._pool.open.discard(self)
        self._ready = None
        if self._attempt:
            self._attempt.close()
        if self._idle:
            self._idle.cancel()

    def stop(self) -> None:
        self._stopped = True
        self.hang_up()

    def _done_with_it(self) -> None:
        self.calls, self.used = self.calls - 1, time.monotonic()
        if self._idle:
            self._idle.cancel()
        if self in self._pool.open:
            self._idle = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._rest)

    def _rest(self) -> None:
        if not self.calls:
            self.hang_up()

    async def _connected(self) -> Connection:
        if not self._ready and self.tried.is_set():
            self.hang_up()  # the server has forgotten its session
        if not self._dial():
            raise Problem("The sign-in has changed. Ask again." if self._stopped else BUSY)
        return await super()._connected()

    def _why_down(self) -> str:
        why = joined(" ", [self.health.fault or "It does not answer.", self.health.fix])
        return f"{self.name}: {english(why)}"

    async def _call(self, tool: Listed, ctx: Context, given: Json, again: bool = True) -> Result:
        self.calls += 1
        try:
            return await super()._call(tool, ctx, given, again)
        finally:
            self._done_with_it()
