"""A command's /tmp, on disk. In memory it would count against the command's 256 MB."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from agent_core.util import paths

FOLDER = "cache/tmp"  # in the home folder, and in no export
STALE_SECONDS = 3600  # longer than any command runs


@asynccontextmanager
async def temporary_folder(home: Path) -> AsyncIterator[Path]:
    (home / FOLDER).mkdir(0o700, parents=True, exist_ok=True)
    # The command can set the times of its own folder, but not of the one around it.
    outer = Path(tempfile.mkdtemp(dir=home / FOLDER)).resolve()
    (folder := outer / "tmp").mkdir()
    try:
        yield folder
    finally:
        try:
            folder.rmdir()
            outer.rmdir()
        except OSError:
            await asyncio.to_thread(paths.remove, [outer], outer.parent)


def sweep(home: Path) -> None:
    """Remove what a crash left behind."""
    top = (home / FOLDER).resolve()
    with suppress(OSError):
        limit = time.time() - STALE_SECONDS
        if stale := [path for path in top.iterdir() if path.lstat().st_mtime < limit]:
            paths.remove(stale, top)
