"""Measures a workspace, and rolls back what a command added beyond its quota."""

import fcntl
import json
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

from agent_core.errors import Problem
from agent_core.util import paths
from agent_core.util.language import tr

MIN_BYTES = 4096  # what even an empty file counts for, which bounds their number too
QUOTAS_PER_PERSON = 2  # what all of a person's workspaces may hold together
QUOTAS_PER_GROUP = 4  # what a group's workspace may hold, of which each member adds one at most
SHARE = ".share"  # ends the name of a file in a person's folder: their bytes in that group
INSTALLS = ".installs"  # ends the name of a folder there: what they installed in that group
SIZES = ".sizes"  # in a person's folder: each workspace's size, and when it was measured
#: Only workspaces with many entries have their `Usage` cached: the others are quick to walk.
MAX_CACHED, MIN_CACHED_ENTRIES, CACHE_SECONDS = 4, 500, 300


class Entry(NamedTuple):
    inode: int
    length: int
    modified: int
    counted: int  # the bytes that count towards the quota

    @classmethod
    def of(cls, found: os.stat_result) -> Self:
        size = found.st_size
        return cls(
            found.st_ino, size, found.st_mtime_ns, max(MIN_BYTES, size, found.st_blocks * 512)
        )


@dataclass(slots=True)
class Usage:
    root: Path
    quota: int
    entries: dict[str, Entry]
    total: int
    folders: dict[str, int]  # each one's mtime
    walked: float  # when it was measured

    @classmethod
    def of(cls, root: Path, quota: int) -> Self:
        paths.unlock(root)
        entries, folders = {}, {"": _mtime(root)}
        for path, found in paths.walk(root):
            entries[path] = Entry.of(found)
            if path[-1] == "/":
                folders[path] = found.st_mtime_ns
                if found.st_mode & 0o700 != 0o700:
                    paths.unlock(root / path)
                if path.count("/") >= paths.DEEPEST:  # too deep to measure, so assume it is full
                    entries[path] = entries[path]._replace(counted=quota)
        total = sum(entry.counted for entry in entries.values())
        return cls(root, quota, entries, total, folders, time.time())

    def is_fresh(self) -> bool:
        """Whether it is recent, and no name was added or removed since."""
        return time.time() - self.walked < CACHE_SECONDS and all(
            _mtime(f"{self.root}/{path}") == then for path, then in self.folders.items()
        )

    def after_writing(self, path: str) -> Self:
        later = replace(self, entries=self.entries.copy(), folders=self.folders.copy())
        while path:
            later.entries[path] = entry = Entry.of(os.lstat(self.root / path))
            later.total += entry.counted - self.counted(path)
            path = _parent(path)
            later.folders[path] = _mtime(self.root / path)
        return later

    def counted(self, path: str) -> int:
        return entry.counted if (entry := self.entries.get(path)) else 0

    def has_room(self, length: int, replaced: int) -> bool:
        """For a file of this length, in place of one that counted for `replaced`."""
        growth = max(MIN_BYTES, length) - replaced
        return growth <= 0 or self.total + growth <= self.quota

    def exceeded_by(self, later: Self) -> bool:
        """A workspace that was too full already may still shrink."""
        return later.total > max(later.quota, self.total)

    def roll_back(self, later: Self) -> None:
        """Undo the largest additions until the rest fits: new paths go, grown files are cut."""
        gone = (pair for pair in self.entries.items() if pair[0] not in later.entries)
        moved = {entry.inode: entry for path, entry in gone if not path.endswith("/")}
        earlier, kept = dict[str, Entry](), {""}
        for path, entry in later.entries.items():
            is_folder = path.endswith("/")
            if was := self.entries.get(path) or (not is_folder and moved.pop(entry.inode, None)):
                earlier[path] = was
                while path not in kept:
                    kept.add(path)
                    path = _parent(path)
        added = Counter[str]()
        for path, entry in later.entries.items():
            while _parent(path) not in kept:  # a new folder goes as a whole
                path = _parent(path)
            if path not in kept:
                added[path] += entry.counted
            elif not path.endswith("/") and entry.counted > earlier[path].counted:
                added[path] = entry.counted - earlier[path].counted
        excess, to_delete = later.total - max(later.quota, self.total), []
        for path, size in added.most_common():
            if excess <= 0:
                break
            excess -= size
            if path in kept:
                with suppress(OSError):
                    paths.cut(self.root / path, earlier[path].length)
            else:
                to_delete.append(self.root / path)
        paths.remove(to_delete, self.root.parent)


class Quota:
    """Its methods block. A large workspace is walked again only if something may have changed."""

    def __init__(self, megabytes: int, reserved: int) -> None:
        """`reserved` is the bytes of a person's total that are set aside for files in the store."""
        self.each = megabytes * 2**20
        self.group = QUOTAS_PER_GROUP * self.each
        self._together = QUOTAS_PER_PERSON * self.each - reserved
        self._cache: dict[Path, tuple[Usage, list[int]]] = {}
        sizes = {"each": megabytes, "together": self._together / 2**20}
        self.full = tr(
            "The workspace holds at most {each} MB, and all of a person's together "
            "{together:g} MB. Delete some files.",
            **sizes,
        )
        self.group_full = tr(
            "A group's files may take {group} MB. One person may add {each} MB of that, and have "
            "all their files together {together:g} MB. Delete some files.",
            group=self.group // 2**20,
            **sizes,
        )

    def measure(self, root: Path, *, reuse: bool = False) -> Usage:
        with self._sizes(root.parent) as sizes:
            return self._measure(root, sizes, reuse)

    def fit_together(self, source: Path, target: Path) -> bool:
        """Whether one person's workspaces can be added to another's."""
        added, own = self._totals(source), self._totals(target)
        both = added + own
        each = all(both[name] <= self.each for name in +added)
        return not added.total() or (each and both.total() <= self._together)

    def _totals(self, folder: Path) -> Counter[str]:
        own = {path.name: Usage.of(path, self.each).total for path in workspaces_in(folder)}
        return Counter(own | _shares_in(folder))

    @contextmanager
    def room_in_group(self, folder: Path, group: str) -> Iterator[int]:
        """The bytes that the person with this folder may have there. Their other writes wait."""
        folder.mkdir(exist_ok=True)
        with self._sizes(folder) as sizes:
            yield self._room(folder, group + SHARE, sizes)

    def write(
        self, root: Path, path: str, data: bytes, check: Callable[[], None] = lambda: None
    ) -> None:
        """No other write comes between `check` and this one."""
        with self._sizes(root.parent) as sizes:
            check()
            usage = self._measure(root, sizes, reuse=True)
            if not usage.has_room(len(data), usage.counted(path)):
                raise Problem(tr(self.full))
            paths.write(root / path, data)
            with suppress(FileNotFoundError):  # a command moved it, and measures when it ends
                self._record(usage.after_writing(path), sizes)

    @contextmanager
    def _sizes(self, folder: Path) -> Iterator[dict[str, list[int]]]:
        """The SIZES file, which all processes share. It is locked, and saved on exit."""
        with (folder / SIZES).open("a+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            sizes = json.loads(file.read() or "{}")
            try:
                yield sizes
            finally:
                file.truncate(0)
                file.write(json.dumps(sizes))

    def _measure(self, root: Path, sizes: dict[str, list[int]], reuse: bool) -> Usage:
        usage, stamp = self._cache.get(root, (None, None))
        if not (reuse and usage and stamp == sizes.get(root.name) and usage.is_fresh()):
            self._record(usage := Usage.of(root, self.each), sizes)
        return replace(usage, quota=self._room(root.parent, root.name, sizes))

    def _room(self, folder: Path, name: str, sizes: dict[str, list[int]]) -> int:
        """What a person's other workspaces and shares leave for this one."""
        used = sum(size for share, size in _shares_in(folder).items() if share != name)
        for other in workspaces_in(folder):
            if other.name != name:
                if other.name not in sizes:
                    self._record(Usage.of(other, self.each), sizes)
                used += sizes[other.name][0]
        return max(0, min(self.each, self._together - used))

    def _record(self, usage: Usage, sizes: dict[str, list[int]]) -> None:
        sizes[usage.root.name] = stamp = [usage.total, time.time_ns()]
        if len(usage.entries) >= MIN_CACHED_ENTRIES:
            cache = self._cache | {usage.root: (usage, stamp)}
            self._cache = dict(list(cache.items())[-MAX_CACHED:])


def _shares_in(folder: Path) -> dict[str, int]:
    shares = {}
    for path in folder.glob(f"*{SHARE}"):
        with suppress(FileNotFoundError):
            shares[path.name] = int(path.read_text() or 0)
    return shares


def workspaces_in(folder: Path) -> list[Path]:
    return [path for path in folder.glob("[!.]*") if path.is_dir()]


def _mtime(folder: Path | str) -> int:
    try:
        return os.lstat(folder).st_mtime_ns
    except OSError:
        return -1


def _parent(path: str) -> str:
    return path[: path.rfind("/", 0, -1) + 1]
