"""Each person's folder, one for their DMs and one for each group, and what a turn may reach."""

import asyncio
import fcntl
import logging
import os
import secrets
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from agent_core.catalog import LOCAL
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, Question, command
from agent_core.features.tools.quota import SIZES, Quota
from agent_core.features.tools.settings import ToolSettings
from agent_core.privacy.label import make_private
from agent_core.privacy.private_paths import PRIVATE, Rules, relative
from agent_core.store import Conflict
from agent_core.tool import Call, Result
from agent_core.util import paths
from agent_core.util.text import escaped, one_line

log = logging.getLogger(__name__)

#: Where a sandbox shows the workspace and the skills.
INSIDE, SKILLS = Path("/workspace"), Path("/skills")
TOOLS = ("bash", "read_file", "write_file", "edit_file", "glob", "grep", "send_file")
OTHER_VOLUME = (
    "This process does not see the volume that holds the other processes' workspaces, so files may "
    "be missing. Give every process the same MINICLAW_HOME."
)
LOCAL_ONLY = (
    "This workspace was used while the local model was the only one, so its files are kept from "
    "the cloud. /release ends that."
)


@contextmanager
def os_errors_as_problems(name: str) -> Iterator[None]:
    """The message names the file as the model knows it, and shows no path of the host."""
    try:
        yield
    except OSError as error:
        raise Problem(f"{one_line(name, 200)}: {error.strerror}.") from None


@dataclass(frozen=True, slots=True)
class Location:
    """A resolved path that a turn may reach."""

    path: Path
    base: Path  # the workspace, the opened folder or the skills; patterns start from here
    shown: str  # as the model should write it

    @property
    def relative(self) -> str:
        return relative(self.path, self.base)


class Workspaces(Feature):
    def __init__(self, agent: Core, settings: ToolSettings) -> None:
        super().__init__(agent)
        self.quota = Quota(agent.settings.workspace_mb, agent.settings.kept_file_bytes)
        self._patterns = (*settings.private_paths, f"{PRIVATE}/")
        self._privacy_on = bool(settings.private_paths or agent.settings.local_model)
        self._on_other_volume = False

    @cached_property
    def skills(self) -> Path:
        return (self.agent.home / "skills").resolve()

    def root(self, ctx: Context) -> Path:
        """The turn's folder, made if need be. Commands can put links in it: read with `paths`."""
        root = Path(os.path.normpath(ctx.scope.shared.workspace / ctx.folder))
        if not root.is_relative_to(ctx.scope.shared.workspace):
            raise Problem("That folder is outside the workspace.")
        with os_errors_as_problems(ctx.folder or "The workspace"):
            (self.agent.home / "workspaces").mkdir(0o700, exist_ok=True)
            with paths.folder(root, make=True):
                return root

    def opened(self, ctx: Context) -> Path | None:
        """The host folder that an owner has opened with /folder. Only their direct chats see it."""
        name = ctx.policy.privileged and not ctx.folder and ctx.prefs.get("folder")
        path = Path(name) if name else None
        return path if path and os.path.isdir(path) and not self._overlaps_home(path) else None

    def _overlaps_home(self, path: Path) -> bool:
        return self.agent.home.is_relative_to(path) or path.is_relative_to(self.agent.home)

    def patterns(self, ctx: Context) -> tuple[str, ...]:
        """The private paths. Once a private turn has written here, private/ stays among them."""
        if self.agent.settings.model == LOCAL:
            return ()
        privacy_on = self._privacy_on or ctx.turn.private or self._marker(ctx, "private").exists()
        return self._patterns if privacy_on else ()

    def rules(self, ctx: Context, base: Path) -> Rules:
        """What is private in the workspace, the opened folder or the skills."""
        if base != ctx.scope.shared.workspace:
            return Rules(() if base == self.skills else self.patterns(ctx), base)
        patterns = ("/**",) if self._is_local_only(ctx) else self.patterns(ctx)
        return Rules(patterns, base, workspace=True)

    def _marker(self, ctx: Context, kind: str) -> Path:
        """A marker or lock file. It lies beside the workspace, where commands cannot reach it."""
        return ctx.scope.shared.workspace.with_suffix(f".{kind}")

    def _is_local_only(self, ctx: Context) -> bool:
        return self.agent.settings.model != LOCAL and self._marker(ctx, "local").exists()

    def will_change(self, ctx: Context) -> None:
        """Call before a write. With only a local model, it marks the whole workspace private."""
        if self.agent.settings.model == LOCAL:
            self._marker(ctx, "local").touch()

    def confined(self, ctx: Context) -> bool:
        """Whether this turn may write in private/ only."""
        return ctx.turn.private and self.agent.settings.model != LOCAL

    def private(self, ctx: Context) -> Path:
        """The folder private/, made if need be."""
        path = self.root(ctx) / PRIVATE
        if ctx.turn.private:
            self._marker(ctx, "private").touch()
        with os_errors_as_problems(PRIVATE), paths.folder(path.parent) as parent:
            if os.path.islink(path) or os.path.isfile(path):
                aside = f"{PRIVATE}-{secrets.token_hex(2)}"
                os.rename(PRIVATE, aside, src_dir_fd=parent, dst_dir_fd=parent)
            with paths.folder(path, make=True):
                return path

    @asynccontextmanager
    async def locked(self, ctx: Context, *, exclusive: bool) -> AsyncIterator[None]:
        """A shared or exclusive lock on the workspace, across all processes."""
        self.root(ctx)
        mode = fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH
        with self._marker(ctx, "lock").open("a+") as file:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(file, mode | fcntl.LOCK_NB)
                    break
                await asyncio.sleep(0.05)
            yield

    def locate(self, ctx: Context, name: str) -> Location:
        """Where a path from the model leads, or Problem if that is out of bounds."""
        if "\0" in name or len(name) > 1000 or name.count("/") >= paths.DEEPEST - 10:
            raise Problem("That path is too long, or is not a path.")
        root, opened = self.root(ctx), self.opened(ctx)
        given = Path(name)
        for inside, real in ((INSIDE, root), (Path("~"), root), (SKILLS, self.skills)):
            if given.is_relative_to(inside) and not (opened and given.is_relative_to(opened)):
                given = real / given.relative_to(inside)
                break
        with os_errors_as_problems(name):
            path = Path(os.path.realpath(root / given))
        if path.is_relative_to(root):
            return Location(path, ctx.scope.shared.workspace, str(path.relative_to(root)))
        # Not through a symlink in the workspace, which could change after the write is approved.
        if (
            opened
            and ".." not in given.parts
            and all(p.is_relative_to(opened) for p in (given, path))
        ):
            return Location(path, opened, str(path))
        if path.is_relative_to(self.skills):
            return Location(path, self.skills, str(SKILLS / path.relative_to(self.skills)))
        raise Problem(f"{one_line(name, 200)} leads outside the workspace. Use a path inside it.")

    def access(self, ctx: Context, name: str) -> Location:
        """Like `locate`, but a private path also makes the turn private."""
        place = self.locate(ctx, name)
        if self.rules(ctx, place.base).cover(place.relative):
            make_private(ctx, quietly=True)
        return place

    def target(self, ctx: Context, name: str) -> Location:
        """Where a write to `name` goes. Those of a private turn go to a private path."""
        place = self.access(ctx, name)
        if place.base == self.skills:
            raise Problem("Skills are read-only. Write in the workspace.")
        if not self.confined(ctx):
            return place
        private = self.private(ctx)
        # Not `self.rules`: /release can lift the privacy of a whole workspace, but not a pattern's.
        in_workspace = place.base == ctx.scope.shared.workspace
        if Rules(self._patterns, place.base, in_workspace).cover(place.relative):
            return place
        if not in_workspace:
            raise Problem(f"A private turn cannot change the opened folder. Write in {PRIVATE}/.")
        return Location(private / place.shown, place.base, f"{PRIVATE}/{place.shown}")

    async def write(self, ctx: Context, place: Location, data: bytes) -> None:
        def write() -> None:
            if place.base == ctx.scope.shared.workspace:
                self.will_change(ctx)
                self.quota.write(place.base, place.relative, data)
            else:
                paths.write(place.path, data)

        if os.path.isdir(place.path):
            raise Problem(f"{place.shown} is a folder. Name a file.")
        # A running command has private/ masked, but could read a new private file elsewhere.
        exposed = self.confined(ctx) and not place.path.is_relative_to(place.base / PRIVATE)
        async with self.locked(ctx, exclusive=True) if exposed else nullcontext():
            await ctx.rights.confirm()
            with os_errors_as_problems(place.shown):
                await asyncio.to_thread(write)

    @command(
        "folder",
        "Open a folder to your private chats: PATH or off",
        owner=True,
        private=True,
        repeatable=True,
    )
    async def folder(self, ctx: Context, arguments: str) -> str:
        name = arguments.strip().strip("\"'")
        if name.lower() in ("off", "close"):
            await ctx.prefer(folder="")
        elif name:
            path = Path(os.path.expanduser(name))
            if not path.is_absolute() or not os.path.isdir(path):
                raise Problem(f"{escaped(name)} is not a folder here. Give its full path.")
            if self._overlaps_home(path.resolve()):
                raise Problem("That would open MiniClaw's own data too. Choose another folder.")
            await ctx.prefer(folder=str(path.resolve()))
        if opened := self.opened(ctx):
            return f"{escaped(str(opened))} is open. I ask before changing it. Close: `/folder off`"
        return "No folder is open. Open one with `/folder PATH`."

    @command("release", "Let cloud models read the files made while only the local model was on")
    async def release(self, ctx: Context, arguments: str) -> str:
        if not self._is_local_only(ctx):
            return "There is nothing to release here."
        self._marker(ctx, "local").unlink(missing_ok=True)
        return "Cloud models can now read this workspace, except for its private paths."

    async def before_turn(self, ctx: Context, question: Question) -> None:
        if opened := self.opened(ctx):
            question.notes.append(f"The folder {opened} is open to your tools, by its full path.")

    async def after_tool(self, ctx: Context, call: Call, result: Result) -> None:
        if self._on_other_volume and call.name in TOOLS:
            result.text += f"\n[{OTHER_VOLUME}]"
        if call.name in TOOLS and LOCAL_ONLY not in ctx.turn.notes and self._is_local_only(ctx):
            ctx.turn.notes.append(LOCAL_ONLY)

    async def status(self, ctx: Context) -> str:
        volume = escaped(OTHER_VOLUME) if self._on_other_volume else ""
        return f"{volume} {LOCAL_ONLY if self._is_local_only(ctx) else ''}".strip()

    async def erase(self, person: str) -> None:
        await self._remove(self.agent.scope(person).workspace)

    async def clear(self, ctx: Context) -> None:
        """Delete this one workspace: that of the person's DMs, or of this group."""
        await self._remove(ctx.scope.workspace)
        for file in (
            ctx.scope.workspace.with_suffix(".local"),
            ctx.scope.workspace.with_name(SIZES),
        ):
            file.unlink(missing_ok=True)

    async def _remove(self, folder: Path) -> None:
        if folder.is_dir():
            await asyncio.to_thread(paths.remove, [folder], folder.parent)

    async def before_merge(self, person: str, into: str) -> None:
        folders = [self.agent.scope(name).workspace for name in (person, into)]
        if not await asyncio.to_thread(self.quota.fit_together, *folders):
            raise Problem(
                f"The accounts' files do not fit together. {self.quota.full} "
                "Then send the code again."
            )

    async def merge(self, person: str, into: str) -> None:
        source, target = (self.agent.scope(name).workspace for name in (person, into))
        if source.is_dir():
            await asyncio.to_thread(_merge, source, target, to_private=len(self._patterns) > 1)
            (target / SIZES).unlink(missing_ok=True)
            await self.erase(person)

    async def run(self) -> None:
        """Warn if processes that share a Redis see different volumes. The id expires in a day."""
        if not self.agent.settings.redis_url:
            return
        store, folder = self.agent.store, self.agent.home / "workspaces"
        folder.mkdir(0o700, exist_ok=True)
        with suppress(FileExistsError):
            (folder / ".volume").symlink_to(secrets.token_hex(8))  # atomic, unlike a file's content
        mine, space = os.readlink(folder / ".volume"), store.space("workspaces")
        while True:
            known = await space.get("volume")
            self._on_other_volume = known not in (None, mine)
            if self._on_other_volume:
                log.warning(OTHER_VOLUME)
            else:
                try:
                    await store.commit(
                        space.expect("volume", known), space.put("volume", mine, 86400)
                    )
                except Conflict:
                    continue
            await asyncio.sleep(3600)


def _merge(source: Path, target: Path, *, to_private: bool) -> None:
    """A clashing name gets a suffix, which a private pattern could miss: hence `to_private`."""
    target.mkdir(exist_ok=True)
    for mark in (*source.glob("*.local"), *source.glob("*.private")):  # before the files they cover
        mark.replace(target / mark.name)
    for path, _ in paths.walk(source):
        old, new = source / path, target / path
        if os.path.lexists(new):
            joins = path.endswith("/") and new.is_dir() and not new.is_symlink()
            if joins or old.parent == source:  # a lock, or the sizes
                continue
            if to_private or old.name.lower() == PRIVATE:
                new = target / path.partition("/")[0] / PRIVATE / old.name
            new = new.with_stem(f"{new.stem[:60]}-{secrets.token_hex(4)}")
        with paths.folder(old.parent) as here, paths.folder(new.parent, make=True) as there:
            os.rename(old.name, new.name, src_dir_fd=here, dst_dir_fd=there)
