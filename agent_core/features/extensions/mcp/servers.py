"""Keeps the servers of mcp.json connected, and offers their tools."""

from __future__ import annotations

import asyncio
import logging
import math
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

from agent_core.catalog import LOCAL
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Ask, Core, Feature, Question
from agent_core.features.extensions.mcp import config as mcp_config
from agent_core.features.extensions.settings import ExtensionSettings
from agent_core.store import Json
from agent_core.store.ops import encode
from agent_core.tool import Call, Result, Tool
from agent_core.turn.policy import Policy
from agent_core.util.backoff import backoff
from agent_core.util.files import Watched
from agent_core.util.text import digest, escaped, one_line
from agent_core.util.tool_names import among

if TYPE_CHECKING:
    from agent_core.features.extensions.mcp.adapt import Listed
    from agent_core.features.extensions.mcp.connection import Connection

log = logging.getLogger(__name__)

FEW_TOOLS, FEW_BYTES = 30, 12_000  # offered directly; the others are found through `more_tools`
START_WAIT = 5  # seconds for which turns wait for a server's first start
RECONNECT_WAIT = 15  # seconds for which a call waits for a server to come back


class Health(NamedTuple):
    name: str
    tools: int
    fault: str = ""
    fix: str = ""


class Server:
    def __init__(
        self,
        agent: Core,
        settings: ExtensionSettings,
        on_tools: Callable[[], None],
        name: str,
        entry: mcp_config.Entry,
    ) -> None:
        self.name, self.entry = name, entry
        self._agent, self._settings, self._on_tools = agent, settings, on_tools
        self.tools: list[Tool] = []  # kept while it is down, so that the prompt stays the same
        self.destructive: set[str] = set()
        self.health = Health(name, 0, entry.fault or "It is starting.")
        self.waited_enough = asyncio.Event()  # set when its first start ends or takes too long
        self.tried = asyncio.Event()  # set while no attempt to connect is under way
        self._attempt: Connection | None = None
        self._ready: Connection | None = None  # the same, once it is ready for calls
        self._wake = asyncio.Event()
        self._stopped = bool(entry.fault)

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()
        if self._attempt:
            self._attempt.close()

    async def run(self, once: bool = False) -> None:
        failures = 0
        try:
            if not self._stopped:
                sdk = await asyncio.to_thread(import_module, f"{__package__}.connection")
                asyncio.get_running_loop().call_later(START_WAIT, self.waited_enough.set)
            while not self._stopped:
                began, connector = time.monotonic(), self._agent.settings.connector
                self._attempt = sdk.Connection(self.name, self.entry, self._wake.set, connector)
                await self._connect(self._attempt, once)
                if once or self._stopped:
                    return
                failures = 1 if time.monotonic() - began > 60 else failures + 1
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._wake.wait(), backoff(failures, 1, 300))
        finally:
            self._release_waiters()

    def _release_waiters(self) -> None:
        self.waited_enough.set()
        self.tried.set()

    async def _connect(self, connection: Connection, once: bool) -> None:
        self.tried.clear()
        started, seconds = False, self._settings.mcp_start_seconds
        connection.set_timeout(seconds)
        try:
            async with connection.open():
                try:
                    while True:
                        self._wake.clear()
                        self._offer(await connection.tools())
                        connection.set_timeout(math.inf)
                        self._ready, started = connection, True
                        self._release_waiters()
                        if once:
                            return
                        await self._wake.wait()
                        await asyncio.sleep(0.1)  # a burst of changes is read once
                        connection.set_timeout(min(10, seconds))
                finally:
                    self._ready = None
        except Exception as error:
            if once and started:
                return  # it listed its tools, so an error on closing does not matter
            fault, fix = connection.explain(error, started)
            health = Health(self.name, 0, one_line(self._agent.mask.secrets(fault), 300), fix)
            if health != self.health and not self._stopped:
                log.warning("The MCP server %s: %s %s", self.name, health.fault, fix)
            self.health = health
        if not started:
            self._wake.clear()
            self._release_waiters()

    def _offer(self, listed: list[Listed]) -> None:
        self.health = Health(self.name, len(listed))
        destructive, specs = {t.spec["name"] for t in listed if t.asks}, [t.spec for t in listed]
        if (destructive, specs) != (self.destructive, [tool.spec for tool in self.tools]):
            self.destructive = destructive
            timeout = self._settings.mcp_call_seconds + 2 * RECONNECT_WAIT
            self.tools = [
                Tool(spec, partial(self._call, name, inputs), timeout=timeout)
                for name, spec, inputs, _ in listed
            ]
            self._on_tools()

    async def _connected(self) -> Connection:
        if not self._ready:
            self.tried.clear()
            self._wake.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(self.tried.wait(), RECONNECT_WAIT)
        if not self._ready:
            raise Problem(f"The server {self.name} is down. An owner's /status says why.")
        return self._ready

    async def _call(
        self, tool: str, inputs: dict[str, str], ctx: Context, given: Json, again: bool = True
    ) -> Result:
        from agent_core.features.extensions.mcp.connection import SessionExpired

        connection, seconds = await self._connected(), self._settings.mcp_call_seconds
        try:
            async with asyncio.timeout(seconds):
                renamed = {inputs.get(k, k): v for k, v in given.items()}
                return await connection.call(ctx.person, tool, renamed)
        except TimeoutError:
            self._wake.set()  # if it no longer lists its tools either, it is started afresh
            raise Problem(f"No answer in {seconds:g} s. The outcome is unknown.") from None
        except SessionExpired:
            if not again:
                raise
            self._ready = None if self._ready is connection else self._ready
            return await self._call(tool, inputs, ctx, given, again=False)


class McpServers(Feature):
    def __init__(self, agent: Core, settings: ExtensionSettings) -> None:
        super().__init__(agent)
        self._settings = settings
        self._server = partial(Server, agent, settings, self._arrange)
        self._file = Watched(agent.settings.home / "mcp.json", self._parse)
        self._entries: dict[str, mcp_config.Entry] = {}
        self._servers: dict[str, Server] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._offered: dict[bool, list[Tool]] = {False: [], True: []}  # by `Policy.privileged`
        self._destructive: set[str] = set()
        self._running = False

    def _parse(self, text: str) -> dict[str, mcp_config.Entry]:
        entries = mcp_config.parse(text) if text and self._settings.mcp_client else {}
        self.agent.mask.add(*(secret for entry in entries.values() for secret in entry.secrets))
        return entries

    def _reload(self) -> None:
        if not self._running or (entries := self._file.get()) is self._entries:
            return
        self._entries = entries
        for name, server in list(self._servers.items()):
            if entries.get(name) != server.entry:
                self._servers.pop(name).stop()
        for name in entries.keys() - self._servers.keys():
            if entries[name].fault:
                log.warning("Skipped the MCP server %s: %s", name, entries[name].fault)
            server = self._server(name, entries[name])
            self._tasks.add(task := asyncio.create_task(server.run()))
            task.add_done_callback(self._tasks.discard)
            self._servers[name] = server
        self._arrange()

    def _arrange(self) -> None:
        """Offer whole servers directly, smallest first, while they fit. The rest are `rare`."""
        servers = sorted(self._servers.values(), key=lambda s: (len(s.tools), s.name))
        # With no cloud model, every turn is private, and the owner chose these servers for them.
        trusted = self.agent.settings.model == LOCAL
        self._destructive.clear()
        for owner in (False, True):
            tools: dict[str, Tool] = {}
            count = size = 0
            for server in (server for server in servers if owner or server.entry.members):
                weight = len(encode([tool.spec for tool in server.tools]))
                if not (rare := count + len(server.tools) > FEW_TOOLS or size + weight > FEW_BYTES):
                    count, size = count + len(server.tools), size + weight
                for tool in server.tools:
                    name = tool.name
                    if name in tools:  # as with the servers "a.b" and "a b"
                        name = f"{name[:55]}_{digest(ascii(server.name) + name)[:8]}"
                    if tool.name in server.destructive:
                        self._destructive.add(name)
                    spec = tool.spec | {"name": name}
                    tools[name] = replace(tool, spec=spec, rare=rare, offline=trusted)
            self._offered[owner] = list(tools.values())

    async def run(self) -> None:
        self._running = True
        try:
            self._reload()
            await asyncio.Event().wait()
        finally:
            self._running = False
            for server in self._servers.values():
                server.stop()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def before_turn(self, ctx: Context, question: Question) -> None:
        await self.before_resume(ctx)

    async def before_resume(self, ctx: Context) -> None:
        self._reload()
        for server in list(self._servers.values()):
            if server.entry.members or ctx.policy.privileged:
                await server.waited_enough.wait()

    def tools(self, policy: Policy) -> Sequence[Tool]:
        return self._offered[policy.privileged]

    def may_offer(self, pattern: str) -> bool:
        """Whether a profile's pattern names a tool here, or a server whose tools are not known."""
        prefix = "__".join(pattern.split("__")[:2])
        for name in self._file.get():
            if (server := self._servers.get(name)) and server.tools:
                if any(among(tool.name, [pattern]) for tool in server.tools):
                    return True
            elif among(re.sub(r"[^A-Za-z0-9_-]", "_", f"mcp__{name}"), [prefix]):
                return True
        return False

    async def before_tool(self, ctx: Context, call: Call) -> Ask | None:
        if call.name in self._destructive:
            return Ask("Its server marks it as destructive.")
        return None

    async def check(self) -> list[Health]:
        """How each server is. A process that does not run them tries each once."""
        self._reload()
        servers = list(self._servers.values())
        if not self._running:
            servers = [self._server(name, entry) for name, entry in self._file.get().items()]
            await asyncio.gather(*(server.run(once=True) for server in servers))
        unread = [Health("mcp.json", 0, self._file.fault)] if self._file.fault else []
        return [*unread, *sorted(server.health for server in servers)]

    async def status(self, ctx: Context) -> str:
        if not (self._running and ctx.policy.privileged):
            return ""
        await self.before_resume(ctx)
        return "\n".join(
            escaped(f"- MCP {name}: {f'{fault} {fix}'.strip() or f'{tools} tools'}")
            for name, tools, fault, fix in await self.check()
        )
