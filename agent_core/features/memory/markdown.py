"""Memories as a Markdown file, and back. It also reads other assistants' MEMORY.md."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from pydantic import TypeAdapter

from agent_core.features.memory.memories import MAX_CHARACTERS, Kind, Note
from agent_core.features.memory.tokenizer import passages
from agent_core.util import markdown_lines
from agent_core.util.language import ENGLISH, N_, translated, translations
from agent_core.util.markdown_lines import Line, without_comments

HEADINGS: dict[Kind, str] = {
    "fact": N_("Facts"),
    "preference": N_("Preferences"),
    "summary": N_("History"),
}
TITLE = N_("Memory")
_HEADING = re.compile(r"#{1,6}(?:\s.*|(?i:facts|preferences|history))?")  # and not a hashtag
_NO_WORDS = re.compile(r"|[-|:\s]{3,}|(?:```|~~~)\w*")  # a blank line, a table's rule or a fence
_PRIVATE = re.compile(r"(?:private|local)\W+true")  # format 1 said `local`
_DETAILS, _PLACEHOLDER = "<!-- {", "\0"
_GENERIC = re.compile(r"(?i)fact|prefer|histor|summar|memor|note|info|context|user|偏好|历史|事实")


def render(notes: Iterable[Note], language: str = ENGLISH) -> str:
    """Each line ends in a comment with the memory's details, which survive an edit of its text."""
    lines: dict[Kind, list[str]] = {kind: [] for kind in HEADINGS}
    for note in notes:
        details = {"id": note.id, **note.stored(), "at": int(note.at), "used": int(note.used)}
        hidden = ("text", "kind", "conversation", "turn")
        shown = json.dumps({k: v for k, v in details.items() if v and k not in hidden})
        text, shown = note.text.replace("<!--", "<\\!--"), shown.replace(">", "\\u003e")
        lines[note.kind].append(f"- {text} <!-- {shown} -->\n")
    sections = (
        f"## {translated(title, language)}\n\n{''.join(lines[kind])}"
        for kind, title in HEADINGS.items()
    )
    return f"# {translated(TITLE, language)}\n\n" + "\n".join(sections)


def _blocks(text: str) -> Iterator[tuple[str, str]]:
    """(heading, the text of an item or a paragraph). Wrapped lines are joined."""
    heading, block = "", list[Line]()
    for line in markdown_lines.lines(text):
        title = line.kind == "heading" and _HEADING.fullmatch(line.text)
        prose = line.kind in ("text", "heading") and not title and not line.text.startswith("|")
        if block and not (prose and (line.indent or block[0].kind != "item")):
            words = [part.words if part.kind == "item" else part.text for part in block]
            underlined = len(block) == 1 and block[0].kind == "text" and block[0].level
            if underlined and line.kind == "rule":
                heading = words[0]
            else:
                yield heading, " ".join(words)
            block = []
        if title:
            heading = line.words.strip("#*: ")
        elif line.kind != "rule" and not _NO_WORDS.fullmatch(line.text):
            block.append(line)


def parse(text: str) -> list[Note]:
    """The notes are not yet checked. One that came from `render` has its id."""
    notes, adapter, details, lines = [], TypeAdapter(Note), list[str](), []
    for line in text.replace(_PLACEHOLDER, "").splitlines():
        before, _, after = line.rpartition(_DETAILS)
        inside, closed, rest = after.partition("-->")
        if before and closed:
            line = f"{before}{rest}{_PLACEHOLDER}{len(details)}{_PLACEHOLDER}"
            details.append("{" + inside)
        lines.append(line)
    body = re.sub(r"\A---\n(?:[\w-]+:.*\n)+---\n", "", "\n".join(lines))  # front matter
    ours = {said: one for one in (TITLE, *HEADINGS.values()) for said in translations(one).values()}
    for written, block in _blocks(without_comments(body)):
        heading = ours.get(written, written)  # an export's are in its reader's language
        parts, note = block.split(_PLACEHOLDER), Note("", source="import")
        words = " ".join("".join(parts[::2]).replace("<\\!--", "<!--").split())
        if len(parts) > 1:
            with suppress(ValueError, RecursionError):
                note = adapter.validate_python(json.loads(details[int(parts[1])]) | {"text": ""})
            # Damaged details must not turn a private memory into one for the cloud.
            note.private = note.private or bool(_PRIVATE.search(details[int(parts[1])]))
        if re.search("(?i)prefer|偏好", heading):
            note.kind = "preference"
        elif re.search(r"(?i)histor|summar|历史|\d{4}-\d\d-\d\d", heading):
            note.kind = "summary"
        if heading and not _GENERIC.search(heading):
            note.about = [*note.about, heading]
        notes += [replace(note, text=part) for part in passages(words, MAX_CHARACTERS)]
    return notes
