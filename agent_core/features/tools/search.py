"""Finds files and lines. It runs in a child process, since a regex can backtrack for ever."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pathspec import GitIgnoreSpec

from agent_core.errors import Problem
from agent_core.features.tools import media
from agent_core.features.tools.spelling import plain
from agent_core.privacy.private_paths import Rules
from agent_core.util import paths

MAX_FOUND = 300
MAX_FILE_BYTES = 32 * 2**20
SKIPPED_FOLDERS = (".git", "node_modules", ".venv", ".local", "__pycache__")
NO_MATCH = "Nothing matches."


class Tree(NamedTuple):
    """A file or folder to search."""

    top: Path
    prefix: str  # its path within its workspace
    shown: str
    hidden: Rules
    only: set[str] | None  # the files of its workspace that may be found


def _files(tree: Tree, wanted: str) -> Iterator[str]:
    def skip(path: str) -> bool:
        name = os.path.basename(path.rstrip("/"))
        skipped = name in SKIPPED_FOLDERS and name not in wanted
        return skipped or tree.hidden.cover(tree.prefix + path)

    start, *choice = re.split(r"\{([^{}]*)\}", wanted.removeprefix("./"), maxsplit=1)
    each = [start + one + choice[1] for one in choice[0].split(",")] if choice else [start]
    spec = GitIgnoreSpec.from_lines(map(plain, each))
    for path, _ in paths.walk(tree.top, skip):
        allowed = not path.endswith("/") and (tree.only is None or tree.prefix + path in tree.only)
        if allowed and spec.match_file(plain(path)) and not skip(path):
            yield path


def _lines(
    top: Path, files: Iterator[str], pattern: re.Pattern[str], shown: str, zone: str
) -> Iterator[str]:
    for path, data in paths.read_many(top, files, MAX_FILE_BYTES):
        for number, line in enumerate(media.text_in(data, zone).split("\n"), 1):
            if match := pattern.search(line := line.removesuffix("\r")):
                start = max(0, match.start() - 150)
                yield f"{Path(shown, path)}:{number}: {line[start : start + 300]}"


def _results(tree: Tree, wanted: str, regex: str | None, zone: str) -> Iterator[str]:
    top, shown = tree.top, tree.shown
    try:
        if top.is_file():
            top, shown, files = top.parent, os.path.dirname(shown), iter([top.name])
        else:
            files = _files(tree, wanted)
        if regex is None:
            yield from (str(Path(shown, path)) for path in files)
        else:
            yield from _lines(top, files, re.compile(regex), shown, zone)
    except (re.error, ValueError) as error:
        raise Problem(f"That pattern is not valid: {error}.") from None
    except OSError as error:
        raise Problem(f"{shown}: {error.strerror}.") from None


def find(trees: list[tuple[Any, ...]], wanted: str, regex: str | None, zone: str) -> str:
    """The files in each `Tree` that match `wanted`, or their lines that match `regex`."""
    results = (line for tree in trees for line in _results(Tree(*tree), wanted, regex, zone))
    found = list(islice(results, MAX_FOUND + 1))
    found[MAX_FOUND:] = ["[There are more. Narrow the search.]"] * (len(found) > MAX_FOUND)
    return "\n".join(found) or NO_MATCH
