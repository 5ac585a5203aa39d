"""The tools that read, write, search and send files."""

import asyncio
import os

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Ask, Block, Core, Feature
from agent_core.features.tools import child
from agent_core.features.tools.reading import readable
from agent_core.features.tools.rewriting import edited, rewritten
from agent_core.features.tools.text_files import NOT_TEXT, TextFile, check_replaceable
from agent_core.features.tools.workspace import Location, Workspaces, os_errors_as_problems
from agent_core.privacy.private_paths import Rules
from agent_core.tool import Call, Result, tool
from agent_core.util import paths
from agent_core.util.masking import MASK
from agent_core.util.text import encodable

MAX_BYTES = 50 * 2**20
MAX_TO_APPROVE = 11_000  # characters that a request for approval can show


class FileTools(Feature):
    def __init__(self, agent: Core, workspaces: Workspaces) -> None:
        super().__init__(agent)
        self._workspaces = workspaces

    async def before_tool(self, ctx: Context, call: Call) -> Block | Ask | None:
        opened, path = self._workspaces.opened(ctx), call.input.get("path")
        writes = opened and call.name in ("write_file", "edit_file") and isinstance(path, str)
        if writes and (place := self._workspaces.target(ctx, str(path))).base == opened:
            call.input["path"] = place.shown  # links are resolved, so the real file is shown
            if sum(len(str(value)) for value in call.input.values()) > MAX_TO_APPROVE:
                return Block("it is too long to approve. Write it in the workspace, then copy it.")
            return Ask(f"It changes a file in {opened}.")
        return None

    async def _read(self, place: Location) -> bytes:
        with os_errors_as_problems(place.shown):
            return await asyncio.to_thread(paths.read, place.path, MAX_BYTES)

    @tool(repeatable=True, offline=True)
    async def read_file(self, ctx: Context, path: str, offset: int = 0) -> Result:
        """Read a workspace file: text, image, PDF or office."""
        return await readable(ctx, await self._read(self._workspaces.access(ctx, path)), offset)

    @tool(repeatable=True, exclusive=True, offline=True)
    async def write_file(self, ctx: Context, path: str, content: str, literal: bool = False) -> str:
        """Create or replace a workspace file."""
        place, text = self._workspaces.target(ctx, path), encodable(content)
        source = self._source(ctx, path, place) if MASK in text else place
        there = os.path.isfile(source.path)
        wanted = there and (MASK in text or os.path.getsize(source.path) <= MAX_BYTES)
        check_replaceable(present := await self._read(source) if wanted else b"", text)
        was = await TextFile.of(ctx.person, present)
        if MASK in text:
            text = await asyncio.to_thread(
                rewritten, self.agent.mask, was.text, text, literal=literal
            )
        await self._workspaces.write(ctx, place, data := was.replaced(text))
        kept = f" Its secrets are still there, where you wrote {MASK}." * (
            text != encodable(content)
        )
        return f"Wrote {len(data):,} bytes to {place.shown}.{kept}"

    @tool(exclusive=True, offline=True)
    async def edit_file(
        self, ctx: Context, path: str, old: str, new: str, all: bool = False, literal: bool = False
    ) -> str:
        """Replace exact text that occurs once, or all of it."""
        place = self._workspaces.target(ctx, path)
        data = await self._read(self._source(ctx, path, place))
        if not (was := await TextFile.of(ctx.person, data)).encoding:
            raise Problem(NOT_TEXT)
        old, new = encodable(old), encodable(new)
        if 0 < was.text.count("\r\n") == was.text.count("\n"):
            old, new = (text.replace("\r\n", "\n").replace("\n", "\r\n") for text in (old, new))
        text, count = await asyncio.to_thread(
            edited, self.agent.mask, was.text, old, new, every=all, literal=literal, most=MAX_BYTES
        )
        await self._workspaces.write(ctx, place, was.edited(text))
        return f"Replaced {count} in {place.shown}."

    def _source(self, ctx: Context, path: str, target: Location) -> Location:
        """The file to edit from. A private turn's first edit copies the shared file to `target`."""
        return target if os.path.exists(target.path) else self._workspaces.access(ctx, path)

    async def _find(self, ctx: Context, path: str, wanted: str, regex: str | None) -> str:
        place = self._workspaces.access(ctx, path)
        base = place.base
        hidden = Rules((), base) if ctx.turn.private else self._workspaces.rules(ctx, base)
        where = place.path, place.relative, place.shown
        return str(
            await child.call(ctx.person, "search.find", *where, hidden, wanted, regex, seconds=10)
        )

    @tool(repeatable=True, offline=True)
    async def glob(self, ctx: Context, pattern: str, path: str = ".") -> str:
        """List files matching a pattern like *.py."""
        if pattern.startswith("/"):
            start = pattern.partition("*")[0].rpartition("/")[0]
            path, pattern = start or "/", pattern[len(start) :]
        return await self._find(ctx, path, pattern, None)

    @tool(repeatable=True, offline=True)
    async def grep(self, ctx: Context, pattern: str, path: str = ".", glob: str = "*") -> str:
        """Search files by regex."""
        return await self._find(ctx, path, glob, pattern)

    @tool(exclusive=True, timeout=300, offline=True)
    async def send_file(self, ctx: Context, path: str) -> str:
        """Send a workspace file to the chat."""
        place = self._workspaces.access(ctx, path)
        if not (data := await self._read(place)):
            raise Problem(f"{place.shown} is empty, and chats take no empty files.")
        await ctx.chat.send_file(place.path.name, data)
        return f"Sent {place.path.name}."
