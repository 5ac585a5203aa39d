"""Slack's text and files, as the person meant them."""

import re
from collections.abc import Mapping

from channels.base import Address, Attachment
from channels.language import N_
from channels.transport.payloads import Json

TAG = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>( ?)")
MENTION = re.compile(r"<@(\w+)[|>]")


def address_of(chat: str, thread: str | None = None) -> Address:
    return Address(chat, thread or None, group=not chat.startswith("D"))


def senders_team(message: Json) -> str | None:
    """A message with files names no team. A file names its uploader's, who may be another."""
    sender = message.get("user", "")
    own = (f.get("user_team") for f in message.get("files", ()) if f.get("user") == sender)
    return message.get("user_team") or message.get("team") or next(own, None)


def unescape(text: str) -> str:
    return text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def typed(text: str, bot: str, names: Mapping[str, str]) -> str:
    """The text without Slack's tags and escapes, and without mentions of the bot."""

    def spell(tag: re.Match[str]) -> str:
        target, label, space = tag.groups()
        kind, id = target[:1], target[1:]
        if kind == "@":
            return "" if id == bot else f"@{label or names.get(id) or id}{space}"
        if kind == "#":
            return f"#{label or id}{space}"
        if kind == "!":
            return (label or f"@{id}") + space
        if label and target.partition(":")[2].removeprefix("//") != label != target:
            return f"[{label}]({target}){space}"
        return (label or target) + space  # an address that Slack made a link of

    return unescape(TAG.sub(spell, text)).strip()


def files(event: Json) -> tuple[list[Attachment], str]:
    """The message's attachments, and a word for those that cannot be fetched."""
    shared = event.get("files", ())
    attachments = [
        Attachment(
            file.get("name") or "file",
            file.get("mimetype") or "application/octet-stream",
            file.get("size", 0),
            url,
            voice=file.get("subtype") == "slack_audio",
        )
        for file in shared
        if (url := file.get("url_private_download")) and not file.get("is_external")
    ]
    withheld = len(attachments) < len(shared)
    return attachments, N_("a file that Slack does not hand over") if withheld else ""
