"""Finds files and lines. It runs in a child process, since a regex can backtrack for ever."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from pathspec import GitIgnoreSpec

from agent_core.errors import Problem
from agent_core.features.tools import media
from agent_core.privacy.private_paths import Rules
from agent_core.util import paths

MAX_FOUND = 300
MAX_FILE_BYTES = 32 * 2**20
SKIPPED_FOLDERS = (".git", "node_modules", ".venv", "__pycache__")


def _files(top: Path, prefix: str, hidden: Rules, wanted: str) -> Iterator[str]:
    def skip(path: str) -> bool:
        name = os.path.basename(path.rstrip("/"))
        return (name in SKIPPED_FOLDERS and name not in wanted) or hidden.cover(prefix + path)

    start, *choice = re.split(r"\{([^{}]*)\}", wanted.removeprefix("./"), maxsplit=1)
    each = [start + one + choice[1] for one in choice[0].split(",")] if choice else [start]
    spec = GitIgnoreSpec.from_lines(each)
    for path, _ in paths.walk(top, skip):
        if not path.endswith("/") and spec.match_file(path) and not skip(path):
            yield path


def _lines(top: Path, files: Iterator[str], pattern: re.Pattern[str], shown: str) -> Iterator[str]:
    for path, data in paths.read_many(top, files, MAX_FILE_BYTES):
        for number, line in enumerate(media.text_in(data).split("\n"), 1):
            if match := pattern.search(line := line.removesuffix("\r")):
                start = max(0, match.start() - 150)
                yield f"{Path(shown, path)}:{number}: {line[start : start + 300]}"


def find(top: Path, prefix: str, shown: str, hidden: Rules, wanted: str, regex: str | None) -> str:
    """The files below `top` that match `wanted`, or their lines that match `regex`."""
    try:
        if top.is_file():
            top, shown, files = top.parent, os.path.dirname(shown), iter([top.name])
        else:
            files = _files(top, prefix, hidden, wanted)
        if regex is None:
            results: Iterator[str] = (str(Path(shown, path)) for path in files)
        else:
            results = _lines(top, files, re.compile(regex), shown)
        found = list(islice(results, MAX_FOUND + 1))
    except (re.error, ValueError) as error:
        raise Problem(f"That pattern is not valid: {error}.") from None
    except OSError as error:
        raise Problem(f"{shown}: {error.strerror}.") from None
    found[MAX_FOUND:] = ["[There are more. Narrow the search.]"] * (len(found) > MAX_FOUND)
    return "\n".join(found) or "Nothing matches."
