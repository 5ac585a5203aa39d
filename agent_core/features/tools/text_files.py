"""A file that was shown decoded is changed as that text, and saved in its own encoding again."""

import asyncio
from typing import NamedTuple

from agent_core.errors import Problem
from agent_core.features.tools import child, media

NOT_TEXT = (
    "It is not a text file, and writing text into it would ruin it. "
    "Change it with a command, or write to another name."
)


class TextFile(NamedTuple):
    text: str
    encoding: str  # "" if the file is binary, or has bytes that its text lacks

    @classmethod
    async def of(cls, person: str, data: bytes) -> "TextFile":
        found = await asyncio.to_thread(media.as_it_is, data)
        if not (found or media.kind_of(data)):
            found = await child.call(person, "media.decoded", data)
        text, encoding = found or ("", "")
        damaged = "\ufffd" in text and text.encode(encoding, "replace") != data
        return cls(text, "" if damaged else encoding)

    def edited(self, text: str) -> bytes:
        """What was not edited keeps its bytes, even if the encoding was guessed wrongly."""
        try:
            return text.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise Problem(
                f'Nothing was written: the file is in {self.encoding}, which has no "'
                f'{text[error.start]}". write_file can save all of it as UTF-8.'
            ) from None

    def replaced(self, text: str) -> bytes:
        try:
            return text.encode(self.encoding or "utf-8")
        except UnicodeEncodeError:
            return text.encode("utf-8-sig")  # without the mark, Excel would assume the old encoding


def check_replaceable(present: bytes, text: str) -> None:
    """The model read a Word file as Markdown, and may think that it can write it back so."""
    if media.kind_of(present) not in ("", media.kind_of(text[:200].encode())):
        raise Problem(NOT_TEXT)
