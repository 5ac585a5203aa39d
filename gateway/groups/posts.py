"""A platform's message as a post of a transcript."""

import time
from dataclasses import asdict
from typing import Any

from agent_core.features.tools.attachments import safe_name
from agent_core.groups.group import About, Member
from agent_core.groups.transcript import Post
from agent_core.util import sanitize
from agent_core.util.masking import fit_to_keep
from agent_core.util.text import clip, one_line
from channels.base import IncomingMessage

LONGEST_OVERHEARD = 8000
MAX_FILES = 20
#: By account, when its person last erased everything, also for groups where we never heard them.
ERASED_AT = "erased-at"


def name_of(message: IncomingMessage) -> str:
    return one_line(sanitize.clean(message.sender_name), 60)


def username_of(message: IncomingMessage) -> Any:
    """To add to the sender's `Account` or `Member`."""
    return {} if message.username is None else {"username": message.username[:60].casefold()}


def text_of(message: IncomingMessage, length: int = LONGEST_OVERHEARD) -> str:
    parts = [message.text, *(f"({source}: {words})" for source, words in message.context if words)]
    if message.unreadable:
        parts.append(f"({message.unreadable})")
    return fit_to_keep(sanitize.clean(clip("\n".join(parts), length))).strip()


def post_of(message: IncomingMessage, channel: str, length: int = LONGEST_OVERHEARD) -> Post:
    """As it is when overheard. The post that opens a thread stands in the chat too."""
    thread = message.address.thread or ""
    post = Post(
        kind="heard" if message.author == "person" else "bot",
        ids=[message.post] if message.post else [],
        at=message.sent_at or time.time(),
        account=f"{channel}:{message.sender}",
        name=name_of(message),
        text=text_of(message, length),
        rooms=[thread, ""] if thread and thread == message.post else [thread],
    )
    if message.parent:
        post["parent"] = message.parent.post
    if files := message.attachments[:MAX_FILES]:
        post["files"] = [asdict(f) | {"name": safe_name(sanitize.clean(f.name))} for f in files]
    return post


def is_empty(post: Post) -> bool:
    return not (post["text"] or "files" in post)


def may_keep(post: Post, about: About, author: Member | None, erased: float | None = None) -> bool:
    """Whether words that were not said to the assistant may be stored."""
    author = author or Member()
    since = max(about.get("since", 0), author.get("since", 0), erased or 0)
    # Telegram gives whole seconds.
    return not author.get("ignored") and post["at"] >= (
        int(since) if post["at"] % 1 == 0 else since
    )
