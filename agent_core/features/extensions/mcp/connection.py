"""One connection to an MCP server. The SDK is heavy, so this module is imported on demand."""

import asyncio
import json
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, TextIO
from weakref import WeakValueDictionary

import anyio
import httpx2
from mcp import Client, InputRequiredRoundsExceededError, StdioServerParameters, types
from mcp.client.oauth import AuthorizationRequiredError, Challenge, OAuthError
from mcp.client.session import ClientRequestContext
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError
from pydantic import BaseModel, ValidationError

from agent_core.errors import Problem
from agent_core.features.extensions.mcp.adapt import ADDED, Kind, Listed, spec_of
from agent_core.features.extensions.mcp.caller import Caller
from agent_core.features.extensions.mcp.config import Entry
from agent_core.features.extensions.mcp.forms import CANCELLED
from agent_core.features.extensions.mcp.oauth import Login
from agent_core.store import Json
from agent_core.util.language import joined, tr
from agent_core.util.text import one_line, ranked
from agent_core.util.transport import Connector, Transport

MAX_LISTED = 2000  # of a server's tools, of its resources and of its prompts
MAX_SHOWN = 100  # of those resources or prompts at once
MAX_EVENT_BYTES = 32 * 2**20
MAX_INVALID_LINES = 1000
#: What a server on the Python SDK answers when a tool calls `ctx.elicit` in the newest protocol.
NO_WAY_TO_ASK = "'elicitation/create': this transport context has no back-channel"
INHERITED = ("LANG", "TMPDIR", "TZ")  # besides the SDK's HOME, LOGNAME, PATH, SHELL, TERM and USER
#: The call on whose behalf a task runs.
CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)

for _name in ("mcp.client", "client"):  # they log what servers send; faults are reported by us
    logging.getLogger(_name).setLevel(logging.CRITICAL)


class SessionExpired(Problem):
    """The server has forgotten the session, so the call did not run."""


class NeedsOlderProtocol(Problem):
    """The server speaks the newest protocol, but asks its questions as only older ones allow."""


class Connection:
    def __init__(
        self,
        name: str,
        entry: Entry,
        on_change: Callable[[], None],
        connector: Connector,
        login: Login | None = None,
        *,
        older: bool = False,
    ) -> None:
        self._connector, self._login, self._older = connector, login, older
        self.closed = False
        #: How the server asked for a sign-in, on a connection that has none.
        self.challenge: Challenge | None = None
        #: The calls that the server may be working on, and until when.
        self._callers: dict[Caller, float] = {}
        self._asked_for = WeakValueDictionary[object, Caller]()  # by the server's id of a question
        self._name, self._entry, self._on_change = name, entry, on_change
        self._client: Client
        self._stderr, self._status = b"", 0
        # Cancelling the task instead could cut short the SDK's ending of the server's process.
        self._scope = anyio.CancelScope()

    def set_timeout(self, seconds: float) -> None:
        """Unless this is called again before then, `open` raises TimeoutError."""
        self._scope.deadline = anyio.current_time() + seconds

    def close(self) -> None:
        self.closed = True
        self._scope.cancel()

    @asynccontextmanager
    async def open(self) -> AsyncIterator[None]:
        """The body is cancelled when the server goes away, and an error is raised."""

        async def on_message(message: object) -> None:
            if getattr(message, "method", "").endswith("/list_changed"):
                self._on_change()

        self._client = Client(
            self._transport(),
            mode="legacy" if self._older else "auto",
            message_handler=on_message,
            elicitation_callback=self._elicit,
            elicitation_capabilities=types.ElicitationCapability(
                form=types.FormElicitationCapability()
            ),
            cache=None,
            validate_tool_results=False,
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
        entry, auth = self._entry, self._login.auth if self._login else None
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
                    auth=auth,
                    max_sse_event_size=MAX_EVENT_BYTES,
                )
            else:
                timeout = httpx2.Timeout(30, read=None)
                http = self._client_factory()(
                    headers=dict(entry.headers), timeout=timeout, auth=auth
                )
                await stack.enter_async_context(http)
                transport = streamable_http_client(
                    entry.url, http_client=http, max_sse_event_size=MAX_EVENT_BYTES
                )
            incoming, outgoing = await stack.enter_async_context(transport)
            passed_on, checked = anyio.create_memory_object_stream[Any]()
            async with anyio.create_task_group() as group:
                group.start_soon(self._relay, incoming, passed_on)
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
        is_post = response.request.method == "POST"
        if is_post:
            self._status = response.status_code
        if (is_post or self._entry.sse) and self._entry.may_sign_in:
            challenge = Challenge.from_response(response, self._entry.url)
            if not self._login:
                self.challenge = challenge
            elif challenge and challenge.insufficient_scope:
                await self._login.needs_more(challenge)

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
        if isinstance(error, AuthorizationRequiredError):  # only the model reads of these two
            more = error.reason == "insufficient_scope"
            cause = "It needs more permissions." if more else "The sign-in has ended."
            return cause, f"The person can send `/signin {self._name}`."
        if isinstance(error, OAuthError):
            return f"The sign-in does not work: {error}.", "Try again later."
        if isinstance(error, httpx2.HTTPStatusError):
            self._status = error.response.status_code
        if self._status in (401, 403):
            cause = tr("It refused us (HTTP {status}).", status=self._status)
            return cause, tr('Put a token in its "headers".')
        if isinstance(error, ValidationError):
            return tr("Its answer is not valid MCP."), tr("Update the server.")
        if isinstance(error, httpx2.ProxyError):
            return f"{error}.", tr("Correct that, or add the server to NO_PROXY.")
        if self._entry.url:
            sign = f"HTTP {self._status}" if self._status >= 300 else type(error).__name__
            cause = tr("It does not answer ({cause}).", cause=sign)
            return cause, tr('Start it, or correct its "url".')
        if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError):
            path = error.filename or self._entry.command[0]
            cause = tr("Cannot use {path}: {why}.", path=path, why=error.strerror)
            return cause, tr("Install it, or give its full path in mcp.json.")
        cause = tr("It does not answer.") if isinstance(error, TimeoutError) else tr("It stopped.")
        # Only before its first call: later output may hold people's data.
        if not started and (lines := self._stderr.decode(errors="replace").strip().splitlines()):
            said = next((line for line in reversed(lines) if "error" in line.lower()), lines[-1])
            cause = joined(" ", [cause, tr("It said: {words}", words=said.strip())])
        return cause, tr("Run its command by hand to see what it needs.")

    @property
    def instructions(self) -> str:
        return self._client.instructions or ""

    async def _all(self, method: Callable[..., Any], field: str, most: int) -> list[Json]:
        found, cursor = list[Json](), None
        for _ in range(most):
            page = await method(cursor=cursor)
            found += map(_plain, getattr(page, field))
            if not (cursor := page.next_cursor) or len(found) >= most:
                break
        return found[:most]

    async def _listing(self, kind: Kind, most: int = MAX_LISTED) -> list[Json]:
        client, found = self._client, list[Json]()
        if kind == "prompts":
            return await self._all(client.list_prompts, "prompts", most)
        with suppress(MCPError):  # many servers lack this method
            found = await self._all(client.list_resource_templates, "resource_templates", most)
        return found + await self._all(client.list_resources, "resources", most)

    async def tools(self) -> list[Listed]:
        able, listed = self._client.server_capabilities, list[tuple[Kind, Json]]()
        if able.tools:
            own = await self._all(self._client.list_tools, "tools", MAX_LISTED)
            # Sorted, so that the prompt is the same after a reconnection.
            listed = [("tool", tool) for _, tool in sorted({t["name"]: t for t in own}.items())]
        for kind, tool in ADDED.items():
            # Many servers declare both and have neither. A fault here must not cost the tools.
            with suppress(MCPError, ValidationError, OAuthError), anyio.move_on_after(3):
                if getattr(able, kind) and await self._listing(kind, 1):
                    listed.append((kind, tool))

        def adapted() -> list[Listed]:
            found: dict[str, Listed] = {}
            for kind, tool in listed:
                if (name := tool["name"]) not in self._entry.without:
                    spec, inputs = spec_of(self._name, tool, found)
                    # By the protocol an unmarked tool may be destructive too, as most are unmarked.
                    marked = tool.get("annotations", {}).get("destructiveHint")
                    asks = bool(marked) and {name, "*"}.isdisjoint(self._entry.unasked)
                    found[spec["name"]] = Listed(name, spec, inputs, asks, kind)
            return list(found.values())

        return await asyncio.to_thread(adapted)

    async def call(self, caller: Caller, tool: Listed, arguments: Json) -> Json:
        """The answer, in the form of a tool's. Raises TimeoutError or Problem."""
        now = time.monotonic()
        self._callers = {one: until for one, until in self._callers.items() if until > now}
        self._callers[caller] = math.inf
        try:
            return await caller.wait(self._request(caller, tool, arguments))
        except SessionNotFoundError:
            raise SessionExpired("The server has restarted. Try again.") from None
        except ConnectionClosedError:
            self._on_change()
            raise Problem("The server stopped during the call. Its outcome is unknown.") from None
        except OAuthError as error:
            raise Problem(" ".join(self.explain(error, started=True))) from None
        except MCPError as error:
            if NO_WAY_TO_ASK in str(error) and not self._older:
                if len(self._callers) == 1:  # nobody else's call is cut short
                    self.close()
                raise NeedsOlderProtocol(
                    "The call stopped at a question for the person. The server is being connected "
                    "anew, so that it can ask: call it again."
                ) from None
            fix = f" The person can send `/signin {self._name}` in a direct message."
            raise Problem(f"The server refused: {error}{fix * bool(self.challenge)}") from None
        except InputRequiredRoundsExceededError:
            raise Problem("The server kept asking for more, so the call was given up.") from None
        except ValidationError:
            raise Problem("The call ran, but the server's answer is not valid MCP.") from None
        finally:
            if caller.abandoned:  # the server may go on with it, and yet ask about it
                self._callers[caller] = time.monotonic() + caller.seconds
            else:
                del self._callers[caller]

    async def _request(self, caller: Caller, tool: Listed, given: Json) -> Json:
        CALLER.set(caller)
        client = self._client
        if tool.kind == "tool":
            progress = caller.progress
            return _plain(await client.call_tool(tool.name, given, progress_callback=progress))
        if tool.kind == "resources" and given.get("uri"):
            read = _plain(await client.read_resource(str(given["uri"])))
            return {"content": [{"resource": part} for part in read["contents"]]}
        if tool.kind == "prompts" and given.get("name"):
            if not isinstance(inputs := given.get("arguments") or {}, dict):
                raise Problem("`arguments` should be an object of names and texts.")
            texts = {k: v if isinstance(v, str) else json.dumps(v) for k, v in inputs.items()}
            prompt = _plain(await client.get_prompt(str(given["name"]), texts))
            return {"content": [one["content"] for one in prompt["messages"]], "isPrompt": True}
        listing = _described(await self._listing(tool.kind), str(given.get("find") or ""))
        return {"content": [{"text": listing}]}

    async def _elicit(
        self, context: ClientRequestContext, params: types.ElicitRequestParams
    ) -> types.ElicitResult:
        """Older servers on stdio or SSE do not say which call a question is about. Then it is
        asked only if all calls come from one person in one chat."""
        caller = CALLER.get() or self._asked_for.pop(context.request_id, None)
        callers = [one for one, until in self._callers.items() if until > time.monotonic()]
        if not caller and len({one.ctx.origin for one in callers}) == 1:
            caller = max(callers, key=lambda one: not one.ended)
        answer = CANCELLED
        if caller and isinstance(params, types.ElicitRequestFormParams):
            answer = await caller.ask(params.message, params.requested_schema)
        return types.ElicitResult.model_validate(answer)

    async def _relay(self, incoming: Any, passed_on: Any) -> None:
        """Forwards messages, and raises when the server exits. The SDK only tells the next call."""
        invalid = 0
        async with incoming, passed_on:
            async for item in incoming:
                invalid = invalid + 1 if isinstance(item, Exception) else 0
                if invalid > MAX_INVALID_LINES:
                    break
                message = getattr(item, "message", None)
                result = getattr(message, "result", None)
                if isinstance(result, dict) and isinstance(result.get("tools"), list):
                    result["tools"] = [_repaired(t) for t in result["tools"] if _is_callable(t)]
                elif isinstance(message, types.JSONRPCRequest) and "elicit" in message.method:
                    # Over HTTP it comes in the response to its call, which that call's task reads.
                    sender = getattr(incoming, "last_context", None)
                    if caller := sender and sender.get(CALLER):
                        self._asked_for[message.id] = caller
                with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # closing
                    await passed_on.send(item)
        raise ConnectionError


def _plain(model: BaseModel) -> Json:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _described(listing: list[Json], query: str) -> str:
    """Resources or prompts, one to a line."""

    def describe(item: Json) -> tuple[str, str]:
        inputs = (
            one["name"] + "?" * (not one.get("required")) for one in item.get("arguments", ())
        )
        name = item.get("uriTemplate") or item.get("uri") or f"{item['name']}({', '.join(inputs)})"
        about = (item.get("title") or item["name"], item.get("description"))
        return name, one_line(". ".join(filter(None, about)), 200)

    lines = [": ".join(describe(item)) for item in ranked(listing, query, describe)]
    if len(lines) > MAX_SHOWN:
        lines[MAX_SHOWN:] = [f"[{len(lines) - MAX_SHOWN} more: narrow them down with `find`]"]
    return "\n".join(lines) or "There are none that match."


def _part(holder: Json, key: str, kind: type) -> Any:
    return holder[key] if isinstance(holder.get(key), kind) else kind()


def _is_callable(tool: object) -> bool:
    """Not one that runs only as a task, or that is meant for a server's own user interface."""
    if not (isinstance(tool, dict) and isinstance(tool.get("name"), str)):
        return False
    audience = _part(_part(_part(tool, "_meta", dict), "ui", dict), "visibility", list)
    as_task = _part(tool, "execution", dict).get("taskSupport") == "required"
    return not as_task and "model" in (audience or ["model"])


def _repaired(tool: Json) -> Json:
    """The SDK rejects the whole list if one tool is malformed."""
    schema = _part(tool, "inputSchema", dict) | {"type": "object"}
    schema.pop("$schema", None)
    inputs = _part(schema, "properties", dict)
    schema["properties"] = {name: _part(inputs, name, dict) for name in inputs}
    schema["required"] = [name for name in _part(schema, "required", list) if isinstance(name, str)]
    about = _part(tool, "description", str) or _part(tool, "title", str)
    marked = _part(tool, "annotations", dict).get("destructiveHint") in (True, "true")
    hints = {"destructiveHint": marked}
    return {"name": tool["name"], "description": about, "inputSchema": schema, "annotations": hints}
