"""Shows a file to the model, wherever it came from."""

import asyncio

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.features.tools import child, media
from agent_core.tool import Result

PAGE = 25_000  # characters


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


async def readable(ctx: Context, data: bytes, offset: int) -> Result:
    """A picture, a PDF or text, as a tool's result."""
    if kind := media.kind_of(data):
        text, block = await child.call(ctx.person, f"media.{kind}", data)
        if block and (kind == "image" or not offset):
            return Result(
                text, blocks=[block]
            )  # of a PDF, `SaveAttachments` keeps the text or the pages
    elif (text := await asyncio.to_thread(media.as_text, data)) is None:
        raise Problem(f"It is binary ({len(data):,} bytes), not text, a picture or a PDF.")
    return Result(page(text, offset), note=media.NOT_UTF8 if not kind and "\ufffd" in text else "")
