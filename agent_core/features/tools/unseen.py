"""Keeps a turn from overwriting a change to a group's file that it has not seen.

`Turn.files` holds, by path, a digest of the version that the turn last met, and whether it was
shown that version's content. A turn that resumes after a crash has met none, and is shown it again.
"""

import os
import re
from contextlib import suppress
from hashlib import sha256
from itertools import islice
from pathlib import Path

from agent_core.context import Context
from agent_core.util import paths

MAX_NAMED, MAX_BYTES = 20, 4 * 2**20  # of the files that a command names


def met(ctx: Context, path: Path, data: bytes, *, shown: bool = True) -> None:
    shown = shown or has_seen(ctx, path, data)
    ctx.turn.files[str(path)] = sha256(data).hexdigest(), shown


def has_seen(ctx: Context, path: Path, data: bytes) -> bool:
    return not data or ctx.turn.files.get(str(path)) == (sha256(data).hexdigest(), True)


def has_changed(ctx: Context, path: Path, data: bytes) -> bool:
    """Since the turn last met it."""
    return str(path) in ctx.turn.files and ctx.turn.files[str(path)][0] != sha256(data).hexdigest()


def named_in(command: str, root: Path) -> dict[Path, bytes]:
    """The files that words of the command name, with their content. It blocks."""
    quoted = re.findall(r"""['"]([^'"\n]{1,300})(?=['"])""", command)
    words = dict.fromkeys([*re.split(r"""[\s'"`;|&<>()=]+""", command), *quoted])
    named = (Path(os.path.normpath(root / re.sub(r"^(/workspace|~)/", "", w))) for w in words)
    files = {}
    for path in islice(
        (p for p in named if p.is_relative_to(root) and os.path.isfile(p)), MAX_NAMED
    ):
        with suppress(OSError):
            files[path] = paths.read(path, MAX_BYTES)
    return files
