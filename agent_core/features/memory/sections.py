"""Cuts a document into passages, so that a question stays with its answer."""

import re
from collections.abc import Iterator

from agent_core.features.memory.tokenizer import passages

LONGEST_HEADING = 200
SHORTEST = 20  # characters; a section with less under its heading runs on into the next
#: A Markdown heading, a line in bold, or a question.
_HEADING = re.compile(r"#{1,6} .+|\*\*.+\*\*:?|(?:Q|Question|问)[:.：].+|.+[?？][*_]{0,2}")


def sections(text: str) -> Iterator[tuple[str, str]]:
    """Each passage's heading, if any, and its text, which begins with that heading."""
    heading, lines, size = "", list[str](), 0
    for line in map(str.strip, text.splitlines()):
        if not (len(line) <= LONGEST_HEADING and _HEADING.fullmatch(line)):
            lines.append(line)
            size += len(line)
            continue
        if size >= SHORTEST:
            yield from _cut(heading, lines)
            lines = []
        heading, size = line.strip("#*_ "), 0
        lines.append(heading)
    yield from _cut(heading, lines)


def _cut(heading: str, lines: list[str]) -> Iterator[tuple[str, str]]:
    """The later parts of a long section repeat its heading."""
    for number, passage in enumerate(passages(" ".join(lines))):
        yield heading, f"{heading} … {passage}" if number and heading else passage
