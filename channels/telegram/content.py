"""What one Telegram message holds: its words, the people that it names, and its files."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from channels.base import Attachment
from channels.language import N_
from channels.telegram.rich import RichText
from channels.telegram.shared import in_words
from channels.transport.payloads import Json

COMMAND = re.compile(r"(/\w+)(?:@(\w+))?(?=\s|$)", re.ASCII)  # its name, and its bot's

_FILES = {  # the name and type of each kind, where the message gives none
    "photo": ("photo.jpg", "image/jpeg"),
    "voice": ("voice.ogg", "audio/ogg"),
    "voice_note": ("voice.ogg", "audio/ogg"),  # within a rich message
    "audio": ("audio.mp3", "audio/mpeg"),
    "video": ("video.mp4", "video/mp4"),
    "document": ("file", "application/octet-stream"),
}
_UNREADABLE = {
    "animation": N_("an animation"),
    "video_note": N_("a video message"),
    "story": N_("a story"),
    "game": N_("a game"),
    "paid_media": N_("paid media"),
}


@dataclass(slots=True)
class Content:
    text: str
    names_bot: bool = False
    opens_with_name: bool = False  # of anyone but the bot
    mentions: Sequence[str] = ()  # an @username comes without an id, so it is not among them
    files: Sequence[Attachment] = ()
    unreadable: str = ""


def content_of(message: Json, bot_id: int, bot_name: str) -> Content:
    if "text" in message:
        return _words(message["text"], message.get("entities"), bot_id, bot_name)
    if "rich_message" in message:
        rich = RichText(message["rich_message"].get("blocks", []), bot_id, bot_name)
        content, parts = Content(rich.text, rich.mentions_bot, mentions=rich.mentions), rich.blocks
    else:
        caption, entities = message.get("caption") or "", message.get("caption_entities")
        content, parts = _words(caption, entities, bot_id, bot_name), [message]
        content.text = "\n".join(filter(None, (in_words(message), content.text)))
    # An animation comes with a copy of itself as a document.
    content.files = [file for part in parts if not _unreadable(part) and (file := _file(part))]
    content.unreadable = next(filter(None, map(_unreadable, parts)), "")
    return content


def _words(text: str, entities: list[Json] | None, bot_id: int, bot_name: str) -> Content:
    """The text with its links and strikes, less the bot's name."""
    content = Content(text.rstrip())
    if not entities:
        return content
    units = text.encode("utf-16-le", "surrogatepass")  # entities count UTF-16 units
    edits = []  # from where to where, and what stands there instead
    for entity in entities:
        start, end = 2 * entity["offset"], 2 * (entity["offset"] + entity["length"])
        if entity["type"] == "text_link":
            edits.append((end, end, f" ({entity['url']})"))
        elif entity["type"] == "strikethrough":
            edits += (start, start, "~~"), (end, end, "~~")
        elif entity["type"] in ("mention", "text_mention"):
            user = entity.get("user", {}).get("id")
            name = units[start:end].decode("utf-16-le", "replace").lower()
            if user == bot_id or (not user and name == f"@{bot_name}"):
                edits.append((start, end + 2 * units.startswith(b" \0", end), ""))
                content.names_bot = True
            else:
                content.opens_with_name |= start == 0
                if user:
                    content.mentions = [*content.mentions, str(user)]
    kept, at = bytearray(), 0
    for start, end, instead in sorted(edits):
        kept += units[at:start] + instead.encode("utf-16-le", "replace")
        at = max(at, end)
    text = (kept + units[at:]).decode("utf-16-le", "replace")
    content.text = text.strip() if content.names_bot else text.rstrip()
    return content


def _unreadable(part: Json) -> str:
    return next((what for kind, what in _UNREADABLE.items() if kind in part), "")


def _file(part: Json) -> Attachment | None:
    for kind, (name, media_type) in _FILES.items():
        if file := part.get(kind):
            if kind == "photo":
                file = max(file, key=lambda size: size["width"] * size["height"])
            name, media_type = file.get("file_name", name), file.get("mime_type", media_type)
            size = file.get("file_size", 0)
            return Attachment(name, media_type, size, file["file_id"], kind.startswith("voice"))
    return None
