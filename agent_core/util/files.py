"""Reads and writes the files that an operator keeps in the home folder."""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

from agent_core.errors import Problem
from agent_core.util.language import N_, in_english, tr

log = logging.getLogger(__name__)

Value = TypeVar("Value")
MAX_BYTES = 2**20
NOT_TEXT = N_("{path} is not UTF-8 text. Save it again as UTF-8.")


def read_text(path: Path, most: int = MAX_BYTES) -> str:
    """The file's text, or "" if there is no such file."""
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(most + 1)
    except FileNotFoundError:
        return ""
    except UnicodeError:
        raise Problem(tr(NOT_TEXT, path=path)) from None
    except OSError as error:
        raise Problem(tr("Cannot read {path}: {why}.", path=path, why=error.strerror)) from None
    if "\0" in text:
        raise Problem(tr(NOT_TEXT, path=path))
    if len(text) > most:
        raise Problem(
            tr("{path} is larger than {most} MB. Shorten it.", path=path, most=most // 2**20)
        )
    return text


def write_text(path: Path, text: str) -> None:
    """Replace the file in one step, readable by this user alone."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete=False) as file:
        file.write(text)
    os.replace(file.name, path)


def stamp_of(path: Path | str) -> object:
    """It differs after any change to the file."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size, stat.st_ino


class Watched(Generic[Value]):
    """A file's parsed content. Each `get` costs one `stat`, and parses again only on a change."""

    def __init__(self, path: Path, parse: Callable[[str], Value]) -> None:
        self.path, self._parse = path, parse
        self._stamp: object = None
        self._value = parse("")
        #: Why the file was skipped, or "". Its last good content stays in force.
        self.fault = ""

    def get(self) -> Value:
        if (stamp := stamp_of(self.path)) != self._stamp:
            self._stamp, self.fault = stamp, ""
            try:
                with in_english():  # it is kept for all readers
                    self._value = self._parse(read_text(self.path))
            except Problem as problem:
                self.fault = problem.args[0]
                log.warning("%s", problem)
        return self._value
