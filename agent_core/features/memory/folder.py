"""The documents in a folder of the host."""

import asyncio
import logging
import os
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from agent_core.errors import Problem
from agent_core.feature import Core
from agent_core.features.memory.documents import Document, Documents
from agent_core.features.tools.reading import UNKNOWN_KIND, converted
from agent_core.store import Space
from agent_core.util import paths
from agent_core.util.text import encodable

log = logging.getLogger(__name__)

#: The folders' indexes are in this space and below it. They can be made again at any time.
INDEXES = "documents"
SUFFIXES = (
    *(".md", ".markdown", ".txt", ".rst", ".org", ".csv", ".tsv", ".pdf", ".rtf", ".epub"),
    *(".doc", ".docx", ".odt", ".xls", ".xlsx", ".xlsm", ".ods", ".ppt", ".pptx", ".odp"),
)
MAX_FILES, MAX_BYTES, MAX_CHARACTERS = 10_000, 50 * 2**20, 2_100_000


def readable(folder: Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)


def _hidden(name: str) -> bool:
    return "/." in f"/{name}"


def _document(name: str, stat: os.stat_result) -> Document | None:
    """Hidden files are left out, and so are links, which could lead anywhere."""
    if S_ISREG(stat.st_mode) and name.lower().endswith(SUFFIXES) and not _hidden(name):
        return Document(at=stat.st_mtime_ns // 10**6, size=stat.st_size)
    return None


class Folder(Documents):
    def __init__(self, agent: Core, root: Space, path: Path) -> None:
        super().__init__(agent, root)
        self.path, self._zone = path, str(agent.settings.zone)
        self.empty = False  # when it was last listed

    async def listing(self) -> dict[str, Document]:
        self.empty = not (found := await asyncio.to_thread(self._listing))
        if found is None:
            raise Problem(
                f"The folder of documents {self.path} cannot be read. Check MINICLAW_DOCUMENTS, "
                "or the profile that names it."
            )
        return found

    def _listing(self) -> dict[str, Document] | None:
        found: dict[str, Document] = {}
        with suppress(OSError):
            for name, stat in paths.walk(self.path.resolve(), _hidden):
                if document := _document(name, stat):
                    found[encodable(name)] = document
                if len(found) == MAX_FILES:
                    break
            return found if readable(self.path) else None
        return None

    async def find(self, name: str) -> Document | None:
        return None if name.startswith("/") else await asyncio.to_thread(self._find, name)

    def _find(self, name: str) -> Document | None:
        path = self.path.resolve() / name
        with suppress(OSError, ValueError):
            if not _hidden(name):  # which covers ".."
                with paths.folder(path.parent) as parent:
                    return _document(name, os.lstat(path.name, dir_fd=parent))
        return None

    async def data(self, name: str) -> bytes:
        try:
            return await asyncio.to_thread(paths.read, self.path.resolve() / name, MAX_BYTES)
        except OSError as error:
            raise Problem(f"{error.strerror}.") from None

    async def text(self, name: str) -> str:
        path = self.path / name
        try:
            if not (
                file := await converted("documents", await self.data(name), self._zone, seconds=60)
            ):
                raise Problem(UNKNOWN_KIND)
        except Problem as problem:
            raise Problem(f"Cannot read {path}: {problem}") from None
        if len(file.text) > MAX_CHARACTERS:
            log.warning("Only the first %d characters of %s are searched", MAX_CHARACTERS, path)
        return file.text[:MAX_CHARACTERS]
