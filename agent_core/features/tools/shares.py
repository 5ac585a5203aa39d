"""The quota in a group's workspace, where each person answers for the bytes that they added."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path

from agent_core.errors import Problem
from agent_core.features.tools.authors import Authors, authors_of
from agent_core.features.tools.quota import Quota, Usage
from agent_core.util.language import tr


class Shares:
    """Its methods block."""

    def __init__(self, quota: Quota, folder_of: Callable[[str], Path]) -> None:
        self._quota, self._folder_of = quota, folder_of

    def authors(self, root: Path) -> AbstractContextManager[Authors]:
        return authors_of(root, self._quota.each, self._folder_of)

    @contextmanager
    def _share(self, root: Path, person: str) -> Iterator[tuple[Authors, Usage]]:
        """The workspace as if only this person's bytes counted, and the room that they have."""
        with (
            self._quota.room_in_group(self._folder_of(person), root.name) as room,
            self.authors(root) as authors,
        ):
            whole = authors.usage
            entries = {
                path: entry._replace(counted=authors.files[path]["bytes"].get(person, 0))
                for path, entry in whole.entries.items()
            }
            total = sum(entry.counted for entry in entries.values())
            room = max(0, min(room, self._quota.group - (whole.total - total)))
            yield authors, replace(whole, quota=room, entries=entries, total=total)

    def measure(self, root: Path, person: str) -> Usage:
        with self._share(root, person) as (_, usage):
            return usage

    def write(
        self,
        root: Path,
        path: str,
        data: bytes,
        check: Callable[[], None],
        *,
        person: str,
        known: bool,
    ) -> None:
        """Like `Quota.write`. `known` says that the person can read the group just now."""
        with self._share(root, person) as (authors, usage):
            check()
            if not usage.has_room(len(data), authors.usage.counted(path)):
                raise Problem(tr(self._quota.group_full))
            authors.write(path, data, person, known=known)

    def set_runner(self, root: Path, person: str) -> dict[str, str]:
        """Call before a command, and with "" after it. Returns `Authors.end_command`."""
        with self.authors(root) as authors:
            meanwhile = authors.end_command()
            authors.runner = person
            return meanwhile

    def unchanged_since(self, root: Path, moment: float, person: str) -> set[str]:
        with self.authors(root) as authors:
            return authors.unchanged_since(moment, person)
