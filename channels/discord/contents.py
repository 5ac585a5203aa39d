"""What a Discord message shows beside its text: files, embeds, polls, stickers and forwards."""

import mimetypes
from collections.abc import Iterator

from yarl import URL

from channels.transport.payloads import Json


def forwards_in(message: Json) -> list[Json]:
    """The copies of what it forwards, which have no id and no author."""
    return [snapshot["message"] for snapshot in message.get("message_snapshots", ())]


def files_of(message: Json, embeds: bool = True) -> Iterator[Json]:
    """Its attachments, then its embeds' pictures in the same shape."""
    yield from message.get("attachments", ())
    for number, embed in enumerate(message.get("embeds", ()) if embeds else ()):
        # A link to a picture shows it as a thumbnail. Other thumbnails are only icons.
        picture = embed.get("thumbnail" if embed.get("type") == "image" else "image", {})
        # Only Discord's copy is fetched, since `url` is whatever the embed's author wrote.
        if url := picture.get("proxy_url"):
            name = URL(url).name or "picture"
            kind = picture.get("content_type") or mimetypes.guess_type(name)[0] or "image/png"
            yield {"id": f"embed{number}", "filename": name, "content_type": kind, "url": url}


def lines_of(message: Json, embeds: bool = True) -> Iterator[str]:
    """Its text, then what else it shows in words. Some lines are empty."""
    yield message.get("content", "")
    for sticker in message.get("sticker_items", ()):
        yield f"[Sticker: {sticker['name']}]"
    if poll := message.get("poll"):
        yield _poll(poll)
    for embed in message.get("embeds", ()) if embeds else ():
        yield embed.get("author", {}).get("name", "")
        yield from (embed.get(key, "") for key in ("title", "url", "description"))
        yield from (f"{field['name']}: {field['value']}" for field in embed.get("fields", ()))
        yield embed.get("footer", {}).get("text", "")
    for component in message.get("components", ()):
        yield from lines_of(component)


def _poll(poll: Json) -> str:
    votes = {
        each["id"]: f" (votes: {each['count']})"
        for each in (poll.get("results") or {}).get("answer_counts", ())
    }
    options = (
        each["poll_media"].get("text", "") + votes.get(each["answer_id"], "")
        for each in poll["answers"]
    )
    return f"[Poll: {poll['question']['text']} Options: {'; '.join(options)}]"
