"""The operator's folder of documents, indexed when it is searched and a file has changed."""

import asyncio
import logging
import os
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from agent_core.errors import Problem
from agent_core.feature import Core
from agent_core.features.memory.index import Index
from agent_core.features.memory.tokenizer import passages
from agent_core.features.tools.reading import UNKNOWN_KIND, converted
from agent_core.store import Conflict
from agent_core.util import paths
from agent_core.util.text import encodable

log = logging.getLogger(__name__)

SUFFIXES = (
    *(".md", ".markdown", ".txt", ".rst", ".org", ".csv", ".tsv", ".pdf", ".rtf", ".epub"),
    *(".doc", ".docx", ".odt", ".xls", ".xlsx", ".xlsm", ".ods", ".ppt", ".pptx", ".odp"),
)
MAX_FILES, MAX_BYTES, MAX_CHARACTERS = 10_000, 50 * 2**20, 2_100_000
BATCH = 12  # passages in one commit
Stamp = list[int]  # the time of the last change in milliseconds, and the size


def _listing(folder: Path) -> dict[str, Stamp]:
    """Hidden files are left out, and so are links, which could lead anywhere."""
    found: dict[str, Stamp] = {}
    for name, stat in paths.walk(folder, _hidden):
        if len(found) == MAX_FILES:
            log.warning("Only the first %d documents are searched", MAX_FILES)
            break
        if S_ISREG(stat.st_mode) and name.lower().endswith(SUFFIXES) and not _hidden(name):
            found[encodable(name)] = [stat.st_mtime_ns // 10**6, stat.st_size]
    return found


def readable(folder: Path) -> bool:
    return os.path.isdir(folder) and os.access(folder, os.R_OK | os.X_OK)


def _hidden(name: str) -> bool:
    return "/." in f"/{name}"


async def _text_of(path: Path) -> str:
    try:
        data = await asyncio.to_thread(paths.read, path, MAX_BYTES)
        if not (file := await converted("documents", data, seconds=60)):
            raise Problem(UNKNOWN_KIND)
    except (OSError, Problem) as error:
        raise Problem(f"Cannot read {path}: {error}") from None
    if len(file.text) > MAX_CHARACTERS:
        log.warning("Only the first %d characters of %s are searched", MAX_CHARACTERS, path)
    return file.text[:MAX_CHARACTERS]


class Documents:
    def __init__(self, agent: Core, folder: Path) -> None:
        self._agent, self.folder = agent, folder.resolve()
        self.index = Index(agent.store.space("documents"))
        #: By path: {stamp, batches: [[first number, the one after the last], ...], done}
        self._files = agent.store.space("documents/files")
        self._busy = asyncio.Lock()

    async def catch_up(self) -> None:
        """Index what has changed. Each batch is committed, so this may be cancelled at any time."""
        if not readable(self.folder):
            raise Problem("The folder of documents cannot be read. Check MINICLAW_DOCUMENTS.")
        async with self._busy:
            present = await asyncio.to_thread(_listing, self.folder)
            known = {name: record async for name, record in self._files.scan()}
            with suppress(Conflict):  # another process is doing the same
                for name, record in known.items():
                    if record["stamp"] != present.get(name):
                        await self._remove(name)
                for name, stamp in present.items():
                    if not ((record := known.get(name)) and record["done"] == stamp):
                        await self._add(name, stamp)

    async def _remove(self, name: str) -> None:
        while record := await self._files.get(name):
            head, (*rest, last) = await self.index.head(), record["batches"]
            _, steps = await self.index.change(head, remove=await self.index.read(range(*last)))
            left = {"stamp": None, "batches": rest, "done": None}
            steps.append(self._files.put(name, left) if rest else self._files.delete(name))
            await self._agent.store.commit(self._files.expect(name, record), *steps)

    async def _add(self, name: str, stamp: Stamp) -> None:
        try:
            text = await _text_of(self.folder / name)
        except Problem as problem:
            log.warning("A document is not searched. %s", problem)
            text = ""
        facts = {"at": stamp[0] / 1000, "file": name, "about": [name.rpartition(".")[0]]}
        items = [{"text": part} | facts for part in passages(self._agent.mask.secrets(text))]
        record = await self._files.get(name)
        while not (record and record["done"]):
            batches = record["batches"] if record else []
            start, end = len(batches) * BATCH, (len(batches) + 1) * BATCH
            head = await self.index.head()
            numbers, steps = await self.index.change(head, items[start:end], thread=name)
            steps.append(self._files.expect(name, record))
            record = {"stamp": stamp, "batches": [*batches, [numbers.start, numbers.stop]]}
            record["done"] = stamp if end >= len(items) else None
            await self._agent.store.commit(*steps, self._files.put(name, record))
