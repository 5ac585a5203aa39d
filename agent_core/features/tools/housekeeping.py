"""Erases and joins people's files, and checks that all processes see the same ones."""

import asyncio
import logging
import os
import secrets
from contextlib import suppress
from pathlib import Path

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature
from agent_core.features.tools.quota import INSTALLS, SHARE, SIZES
from agent_core.features.tools.workspace import TOOLS, Workspaces, file_lock
from agent_core.privacy.private_paths import PRIVATE
from agent_core.store import Conflict
from agent_core.tool import Call, Result
from agent_core.util import language, paths
from agent_core.util.language import N_, tr
from agent_core.util.text import escaped, one_line

log = logging.getLogger(__name__)

MAX_NAMED = 10
OTHER_VOLUME = N_(
    "This process does not see the volume that holds the other processes' workspaces, so files may "
    "be missing. Give every process the same MINICLAW_HOME."
)


class Housekeeping(Feature):
    def __init__(self, agent: Core, workspaces: Workspaces) -> None:
        super().__init__(agent)
        self._workspaces, self._on_other_volume = workspaces, False

    async def after_tool(self, ctx: Context, call: Call, result: Result) -> None:
        if self._on_other_volume and call.name in TOOLS:
            result.text += f"\n[{OTHER_VOLUME}]"

    async def status(self, ctx: Context) -> str:
        return escaped(tr(OTHER_VOLUME)) if self._on_other_volume else ""

    def _groups_of(self, person: str) -> list[Path]:
        """The workspaces of the groups in which this person has written."""
        shares = self.agent.scope(person).workspace.glob(f"*{SHARE}")
        return [self.agent.scope("", share.stem).workspace for share in shares]

    async def erase(self, person: str) -> None:
        stay, folder = 0, self.agent.scope(person).workspace
        for root in self._groups_of(person):
            stay += len(await self._withdraw(root, person))
        if self._groups_of(person):  # what stays there still counts against them
            await _remove([path for path in folder.iterdir() if path.suffix != SHARE], folder)
        else:
            await _remove([folder], folder.parent)
        if stay:
            raise Problem(
                tr(
                    "Files in groups that others changed too stay there: {count} of them.",
                    count=stay,
                )
            )

    async def clear(self, ctx: Context) -> None:
        """Delete what the person added to this group, and their own folder from format 1."""
        own, root = ctx.scope.workspace, ctx.scope.shared.workspace
        beside = [own.with_suffix(".local"), own.with_suffix(INSTALLS), own.with_name(SIZES)]
        await _remove([own, *beside], own.parent)
        if root in self._groups_of(ctx.person) and (stay := await self._withdraw(root, ctx.person)):
            names = [
                tr("a private file") if self._workspaces.is_private(ctx, root, path) else path
                for path in stay[:MAX_NAMED]
            ]
            listed = language.listed(escaped(one_line(name, 80)) for name in names)
            if len(stay) > MAX_NAMED:
                listed = tr("{files} and {count} more", files=listed, count=len(stay) - MAX_NAMED)
            raise Problem(
                tr(
                    "These files stay, because others changed them too: {files}. "
                    "Ask me to delete one, or to take your part out of it.",
                    files=listed,
                )
            )

    async def _withdraw(self, root: Path, person: str) -> list[str]:
        def erase(*, idle: bool) -> list[str] | None:
            with self._workspaces.shares.authors(root) as authors:
                return authors.erase(person) if idle or authors.runner != person else None

        if (stay := await asyncio.to_thread(erase, idle=False)) is None:
            async with file_lock(root.with_suffix(".commands")):  # theirs could still add files
                stay = await asyncio.to_thread(erase, idle=True)
        return stay or []

    async def before_merge(self, person: str, into: str) -> None:
        quota = self._workspaces.quota
        folders = [self.agent.scope(name).workspace for name in (person, into)]
        if not await asyncio.to_thread(quota.fit_together, *folders):
            raise Problem(
                tr(
                    "The accounts' files do not fit together. {why} Then send the code again.",
                    why=quota.full,
                )
            )

    async def merge(self, person: str, into: str) -> None:
        source, target = (self.agent.scope(name).workspace for name in (person, into))

        def merge() -> None:
            for root in self._groups_of(person):
                with self._workspaces.shares.authors(root) as authors:
                    authors.rename(person, into)
            _merge(source, target, to_private=self._workspaces.has_patterns)
            (target / SIZES).unlink(missing_ok=True)

        if source.is_dir():
            await asyncio.to_thread(merge)
            await _remove([source], source.parent)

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


async def _remove(unwanted: list[Path], trash_in: Path) -> None:
    if any(map(os.path.lexists, unwanted)):
        await asyncio.to_thread(paths.remove, unwanted, trash_in)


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
