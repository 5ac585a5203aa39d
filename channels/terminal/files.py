"""Files that the person attaches, and files that the model sends."""

import mimetypes
import os
import re
import shlex
from itertools import count
from pathlib import Path

from channels.base import Attachment, ChannelError, too_large

LONGEST_PATH = 4096
#: One word as a shell reads it, which is how a terminal writes a file that is dragged in.
_WORD = re.compile(r"""(?:\\.|'[^']*+'|"[^"]*+"|[^\s\\])++""")


def leading_file(text: str) -> tuple[Path | None, str]:
    """The file that the text starts with, if there is one, and the rest of the text."""
    if os.path.isfile(whole := os.path.expanduser(text)):  # spaces need no quotes here
        return Path(whole), ""
    if not (word := _WORD.match(text[:LONGEST_PATH])):
        return None, text
    try:
        path = os.path.expanduser(shlex.split(word[0])[0])
    except ValueError:  # an apostrophe in the name
        path = os.path.expanduser(word[0])
    return (Path(path), text[word.end() :].lstrip()) if os.path.isfile(path) else (None, text)


def attachments(text: str) -> tuple[list[Attachment], str]:
    """Reads `PATH [PATH…] [text]`. After the first, only a word with a slash can be a path."""
    found: list[Attachment] = []
    while True:
        path, rest = leading_file(text)
        if not path or (found and "/" not in text.removesuffix(rest)):
            break
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        name = os.fsencode(path.name).decode(errors="replace")
        size, voice = path.stat().st_size, kind.startswith("audio/")
        found.append(Attachment(name, kind, size, str(path.absolute()), voice))
        text = rest
    return found, text


def dragged(text: str) -> list[str]:
    """The files, if the text is nothing but full paths of files."""
    found, rest = attachments(text.strip()) if text.startswith(("/", "'/", '"/')) else ([], "")
    return [] if rest else [file.ref for file in found]


def read(attachment: Attachment, limit: int) -> bytes:
    try:
        with open(attachment.ref, "rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise ChannelError(error.strerror) from None
    if len(data) > limit:
        raise too_large(limit)
    return data


def save(folder: Path, name: str, data: bytes) -> Path:
    """Under a name that cannot leave the folder, hide there or replace another file."""
    plain = Path(re.sub(r"[^\w.-]+", "_", Path(name).name)[-60:].lstrip(".-") or "file")
    names = (f"{plain.stem}-{n}{plain.suffix}" if n > 1 else plain for n in count(1))
    path = next(folder / name for name in names if not os.path.lexists(folder / name))
    try:
        folder.mkdir(0o700, exist_ok=True)
        with path.open("xb") as file:
            file.write(data)
    except OSError as error:
        raise ChannelError(error.strerror) from None
    return path
