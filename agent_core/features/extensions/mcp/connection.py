"""One connection to an MCP server. The SDK is heavy, so this module is imported on demand."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import ValidationError

from agent_core.errors import Problem
from agent_core.features.extensions.mcp.adapt import Listed, result_of, spec_of
from agent_core.features.extensions.mcp.config import Entry
from agent_core.store import Json
from agent_core.tool import Result
from agent_core.util.transport import Connector, Transport

MAX_TOOLS = 2000
MAX_EVENT_BYTES = 32 * 2**20
MAX_INVALID_LINES = 1000
INHERITED = ("LANG", "TMPDIR", "TZ")  # besides the SDK's HOME, LOGNAME, PATH, SHELL, TERM and USER

for _name in ("mcp.client", "client"):  # they log what servers send; faults are reported by us
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class SessionExpired(Problem):
    """The server has forgotten the session, so the call did not run."""


class Connection:
    def __init__(
        self, name: str, entry: Entry, on_change: Callable[[], None], connector: Connector
    ) -> None:
        self._connector = connector
        self._name, self._entry, self._on_change = name, entry, on_change
        self._client: Client
        self._stderr, self._status = b"", 0
        # Cancelling the task instead could cut short the SDK's ending of the server's process.
        self._scope = anyio.CancelScope()

    def set_timeout(self, seconds: float) -> None:
        """Unless this is called again before then, `open` raises TimeoutError."""
        self._scope.deadline = anyio.current_time() + seconds

    def close(self) -> None:
        self._scope.cancel()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """The body is cancelled when the server goes away, and an error is raised."""

        async def on_message(message: object) -> None:
            if getattr(message, "method", "") == "notifications/tools/list_changed":
                self._on_change()

        self._client = Client(
            self._transport(), message_handler=on_message, cache=None, validate_tool_results=False
        )
        with self._scope:
            async with self._client, anyio.create_task_group() as group:
                group.start_soon(self._subscribe)
                yield
                group.cancel_scope.cancel()
        if self._scope.cancelled_caught:
            raise TimeoutError

    async def _subscribe(self) -> None:
        """Newer servers announce changes to their tools only to subscribers."""
        if (tools := self._client.server_capabilities.tools) and tools.list_changed:
            with suppress(Exception):
                async with self._client.listen(tools_list_changed=True) as changes:
                    async for _ in changes:
                        self._on_change()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        entry = self._entry
        async with AsyncExitStack() as stack:
            if entry.command:
                env = {name: os.environ[name] for name in INHERITED if name in os.environ}
                # A MiniClaw among the servers must not start this same list again.
                env |= {**entry.env, "MINICLAW_MCP_CLIENT": "false"}
                program, *args = entry.command
                how = StdioServerParameters(
                    command=program, args=args, env=env, cwd=entry.cwd or None
                )
                transport = stdio_client(how, stack.enter_context(self._capture_stderr()))
            elif entry.sse:
                transport = sse_client(
                    entry.url,
                    dict(entry.headers),
                    httpx_client_factory=self._client_factory(),
                    max_sse_event_size=MAX_EVENT_BYTES,
                )
            else:
                timeout = httpx2.Timeout(30, read=None)
                http = self._client_factory()(headers=dict(entry.headers), timeout=timeout)
                await stack.enter_async_context(http)
                transport = streamable_http_client(
                    entry.url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES
                )
            incoming, outgoing = await stack.enter_async_context(transport)
            passed_on, checked = anyio.create_memory_object_stream[Any]()
            async with anyio.create_task_group() as group:
                group.start_soon(_relay, incoming, passed_on)
                yield checked, outgoing
                group.cancel_scope.cancel()

    def _client_factory(self) -> Callable[..., httpx2.AsyncClient]:
        return partial(
            httpx2.AsyncClient,
            event_hooks={"response": [self._note_status]},
            transport=Transport(self._connector),
            trust_env=False,
        )

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code

    @contextmanager
    def _capture_stderr(self) -> Iterator[TextIO]:
        """Keeps the end of what the server prints, to say why it did not start."""
        loop, (source, sink) = asyncio.get_running_loop(), os.pipe()
        os.set_blocking(source, False)

        def read() -> None:
            with suppress(BlockingIOError):
                self._stderr = (self._stderr + os.read(source, 65536))[-2000:]

        loop.add_reader(source, read)
        try:
            with open(sink, "w") as file:
                yield file
        finally:
            read()
            loop.remove_reader(source)
            os.close(source)

    def explain(self, error: BaseException, started: bool) -> tuple[str, str]:
        """What went wrong, and the fix."""
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, httpx2.HTTPStatusError):
            self._status = error.response.status_code
        if self._status in (401, 403):
            return f"It refused us (HTTP {self._status}).", 'Put a token in its "headers".'
        if isinstance(error, ValidationError):
            return "Its answer is not valid MCP.", "Update the server."
        if isinstance(error, httpx2.ProxyError):
            return f"{error}.", "Correct that, or add the server to NO_PROXY."
        if self._entry.url:
            cause = f"HTTP {self._status}" if self._status >= 300 else type(error).__name__
            return f"It does not answer ({cause}).", 'Start it, or correct its "url".'
        if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError):
            cause = f"Cannot use {error.filename or self._entry.command[0]}: {error.strerror}."
            return cause, "Install it, or give its full path in mcp.json."
        cause = "It does not answer." if isinstance(error, TimeoutError) else "It stopped."
        # Only before its first call: later output may hold people's data.
        if not started and (lines := self._stderr.decode(errors="replace").strip().splitlines()):
            said = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
            cause += f" It said: {said.strip()}"
        return cause, "Run its command by hand to see what it needs."

    async def tools(self) -> list[Listed]:
        listed, cursor = dict[str, Json](), None
        for _ in range(MAX_TOOLS if self._client.server_capabilities.tools else 0):
            page = await self._client.list_tools(cursor=cursor)
            listed |= {t.name: t.model_dump(by_alias=True, exclude_none=True) for t in page.tools}
            if not (cursor := page.next_cursor) or len(listed) >= MAX_TOOLS:
                break

        def adapted() -> list[Listed]:
            found: dict[str, Listed] = {}
            # Sorted, so that the prompt is the same after a reconnection.
            for name in sorted(listed.keys() - self._entry.without)[:MAX_TOOLS]:
                spec, inputs = spec_of(self._name, listed[name], found)
                # By the protocol an unmarked tool may be destructive too, and that is most of them.
                marked = listed[name].get("annotations", {}).get("destructiveHint")
                asks = bool(marked) and {name, "*"}.isdisjoint(self._entry.unasked)
                found[spec["name"]] = Listed(name, spec, inputs, asks)
            return list(found.values())

        return await asyncio.to_thread(adapted)

    async def call(self, person: str, tool: str, arguments: Json) -> Result:
        try:
            answer = await self._client.call_tool(tool, arguments)
        except SessionNotFoundError:
            raise SessionExpired("The server has restarted. Try again.") from None
        except ConnectionClosedError:
            self._on_change()
            raise Problem("The server stopped during the call. Its outcome is unknown.") from None
        except MCPError as error:
            raise Problem(f"The server refused: {error}") from None
        except ValidationError:
            raise Problem("The call ran, but the server's answer is not valid MCP.") from None
        return await result_of(person, answer.model_dump(by_alias=True, exclude_none=True))


async def _relay(incoming: Any, passed_on: Any) -> None:
    """Forwards messages, and raises when the server exits. The SDK only tells the next caller."""
    invalid = 0
    async with incoming, passed_on:
        async for item in incoming:
            invalid = invalid + 1 if isinstance(item, Exception) else 0
            if invalid > MAX_INVALID_LINES:
                break
            result = getattr(getattr(item, "message", None), "result", None)
            if isinstance(result, dict) and isinstance(result.get("tools"), list):
                result["tools"] = [_repaired(tool) for tool in result["tools"] if _named(tool)]
            with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # we are closing
                await passed_on.send(item)
    raise ConnectionError


def _named(tool: object) -> bool:
    return isinstance(tool, dict) and isinstance(tool.get("name"), str)


def _repaired(tool: Json) -> Json:
    """The SDK rejects the whole list if one tool is malformed."""

    def part(holder: Json, key: str, kind: type) -> Any:
        return holder[key] if isinstance(holder.get(key), kind) else kind()

    schema = part(tool, "inputSchema", dict) | {"type": "object"}
    schema.pop("$schema", None)
    inputs = part(schema, "properties", dict)
    schema["properties"] = {name: part(inputs, name, dict) for name in inputs}
    schema["required"] = [name for name in part(schema, "required", list) if isinstance(name, str)]
    about = part(tool, "description", str) or part(tool, "title", str)
    marked = part(tool, "annotations", dict).get("destructiveHint") in (True, "true")
    hints = {"destructiveHint": marked}
    return {"name": tool["name"], "description": about, "inputSchema": schema, "annotations": hints}
