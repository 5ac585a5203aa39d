"""Shows a file to the model, wherever it came from."""

import asyncio

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.features.tools import child, media
from agent_core.tool import Result
from agent_core.util.text import encodable

PAGE = 25_000  # characters
UNKNOWN_KIND = "It is not text, a picture, a PDF or an office file, so only commands can open it."


def page(text: str, offset: int) -> str:
    """A part of a long text, saying how to get the next."""
    if not 0 <= offset <= len(text):
        raise Problem(f"The offset should be from 0 to {len(text)}, counted in characters.")
    end = offset + PAGE
    if end >= len(text):
        return text[offset:]
    # Cut between words, so that a secret is never split where masking would miss it.
    end = max(text.rfind("\n", end - 2000, end), text.rfind(" ", end - 200, end)) + 1 or end
    return f"{text[offset:end]}\n[{len(text) - end:,} more characters: go on with offset={end}]"


async def converted(
    person: str, data: bytes, zone: str = "", seconds: int = 30
) -> media.Converted | None:
    """Any file as the model can take it, or None if it is of no such kind.

    The reader's time `zone` helps to guess a text's encoding.
    """
    if not media.kind_of(data) and (plain := await asyncio.to_thread(media.as_it_is, data)):
        return media.Converted(plain[0], [])
    found = await child.call(person, "media.convert", data, zone, seconds=seconds)
    return media.Converted(encodable(found[0]), *found[1:]) if found else None


async def readable(ctx: Context, data: bytes, offset: int) -> Result:
    """A file as a tool's result."""
    if not (file := await converted(ctx.person, data, str(ctx.zone))):
        raise Problem(f"It is binary ({len(data):,} bytes). {UNKNOWN_KIND}")
    if file.blocks and not (offset and media.kind_of(data) == "pdf"):
        # Of a PDF, `SaveAttachments` keeps the text or the pages.
        return Result(file.text, blocks=file.blocks)
    return Result(page(file.text, offset), note=file.note)
