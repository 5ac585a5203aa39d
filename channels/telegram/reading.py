"""Telegram's updates, as the messages that the gateway takes."""

import re
import time
import zlib
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Literal

from channels.base import UNKNOWN, Address, Attachment, IncomingMessage
from channels.telegram.content import COMMAND, Content, content_of
from channels.telegram.pieces import more_may_follow
from channels.telegram.shared import name_of
from channels.transport.containers import Recent
from channels.transport.payloads import Json

#: Begins the `Address.thread` of the comments under a channel's post. A topic's is a bare number.
COMMENTS = "comments-"

#: The fields that mark a service message, such as of a join or a pin. It gets no answer.
_SERVICE = re.compile(
    r"(new|left|delete)_chat_|chat_(owner|background)_|migrate_|video_chat_|checklist_tasks_"
    r"|poll_option_|(general_)?forum_topic_|suggested_post_(?!info)|(unique_)?gift"
    r"|\w+_(created|changed|shared|completed|payment)$|pinned_message|boost_added|passport_data"
    r"|connected_website|write_access_allowed|proximity_alert_triggered|web_app_data"
)
Key = tuple[int, int]  # a chat's id, and the number of a message or topic in it


def post_of(message: Json) -> str:
    """A basic group's post names its chat, as numbers start again if it becomes a supergroup."""
    chat, number = message["chat"], message["message_id"]
    return f"{chat['id']}/{number}" if chat["type"] == "group" else str(number)


class Reader:
    """It remembers a little about recent messages, since a bot cannot look one up."""

    def __init__(self, bot: Json, commands: Collection[str]) -> None:
        self._commands = {"start", *commands}
        self._id, self._name = bot["id"], bot["username"].lower()
        self._albums: Recent[tuple[int, str], dict[int, Content]] = Recent()
        self._topics: Recent[Key, str] = Recent()  # their names
        self._ordinary: Recent[Key, None] = Recent()  # known to be no channel's post
        self._versions: Recent[Key, tuple[int, int]] = Recent()  # a checksum, and its update

    def read(self, update: Json) -> IncomingMessage | None:
        if press := update.get("callback_query"):
            return self._press(press) if "data" in press and "message" in press else None
        edited = "edited_message" in update
        if not (message := update.get("edited_message" if edited else "message")):
            return None
        if "text" not in message and any(map(_SERVICE.match, message)):
            self._note_topic(message)
            return None
        chat, address, author = message["chat"]["id"], self._address(message), self._author(message)
        if author != "person" and not address.group:
            return None
        content = self._content(message)
        if album := message.get("media_group_id"):
            self._albums.setdefault((chat, album), {})[message["message_id"]] = content
        text, context = _words(message, content)
        version = self._new_version(update, message, content)
        # A live location's every move, and some reactions, also come as edits.
        if edited and (version is None or "edit_date" not in message or "location" in message):
            return None
        replied = message.get("reply_to_message")
        if replied and "forum_topic_created" in replied:  # all in a topic seems to reply to this
            self._topics.setdefault((chat, replied["message_id"]), _topic_name(replied))
            replied = None
        parent = self._parent(replied, address) if replied else None
        to_us = bool(parent and parent.author == "self")
        addressed = not address.group or to_us or (content.names_bot and not context)
        if command := COMMAND.match(text):
            if (command[2] or self._name).lower() != self._name and address.group:
                addressed = False
            else:  # without our name, it is for us only if it is one of our commands
                addressed |= bool(command[2]) or command[1][1:].lower() in self._commands
                text = command[1] + text[command.end() :]
        addressed &= author == "person" and not edited

        files, unreadable = content.files, content.unreadable
        # A caption without a file that we know belongs to a kind that we do not.
        if not (files or unreadable) and (
            "caption" in message or not (content.text or content.names_bot)
        ):
            unreadable = UNKNOWN
        # A voice note counts as the sender's words, not as the file that they ask about.
        about_parent = addressed and bool(command or not to_us) and all(f.voice for f in files)
        quoted, theirs = self._quote(message, replied, about_parent) if replied else ("", ())
        if context:
            files, theirs = (), [*files, *theirs]
        if theirs:
            files = [*files, *(replace(file, quoted=True) for file in theirs)]
        if part := message.get("quote", {}).get("text"):
            quoted = f"{part}\n\nIt is part of:\n{quoted}" if quoted else part
        sender, post = _sender(message), self._id_of(message)
        to_another = parent and not to_us and parent.sender != str(sender["id"])
        topic = message.get("is_topic_message") and (chat, message["message_thread_id"])
        return IncomingMessage(
            id=f"{post}:{message['edit_date']}:{version}" if edited else post,
            sender=str(sender["id"]),
            sender_name=name_of(sender),
            username=sender.get("username", ""),
            address=address,
            text=text,
            sent_at=float(message.get("date", 0)),
            quoted=quoted,
            attachments=files,
            album=more_may_follow(message),
            unreadable=unreadable,
            communities=_communities(address),
            context=context,
            post=post_of(message),
            parent=parent,
            addressed=addressed,
            aside=bool(to_another) or (content.opens_with_name and not context),
            author=author,
            edited=edited,
            mentions=() if context else content.mentions,
            thread_title=self._topics.get(topic, "") if topic else "",
            language=sender.get("language_code", ""),
        )

    def _press(self, press: Json) -> IncomingMessage:
        address = self._address(press["message"])
        return IncomingMessage(
            id=f"press:{press['id']}",
            sender=str(press["from"]["id"]),
            sender_name=name_of(press["from"]),
            address=address,
            text=str(press["data"]),
            pressed=True,
            language=press["from"].get("language_code", ""),
            communities=_communities(address),
        )

    def _parent(self, message: Json, address: Address) -> IncomingMessage:
        content, sender = self._content(message), _sender(message)
        text, context = _words(message, content)
        return IncomingMessage(
            id=self._id_of(message),
            sender=str(sender.get("id", "")),
            sender_name=name_of(sender),
            username=sender.get("username", ""),
            address=address,
            text=text,
            sent_at=message.get("date", 0),
            attachments=content.files,
            unreadable=content.unreadable,
            context=context,
            post=post_of(message),
            addressed=False,
            author=self._author(message),
        )

    def _quote(
        self, message: Json, replied: Json, with_files: bool
    ) -> tuple[str, Sequence[Attachment]]:
        """The words and files of the message replied to, and of the rest of its album."""
        album = self._albums.get((message["chat"]["id"], replied.get("media_group_id", "")), {})
        by_number = album | {replied["message_id"]: self._content(replied)}
        pieces = [by_number[number] for number in sorted(by_number)]
        text = "\n".join(piece.text for piece in pieces if piece.text)
        files = [file for piece in pieces for file in piece.files]
        if not (files and with_files):
            names = (f"the file {file.name}" for file in files)
            unseen = pieces[0].unreadable or next(names, "" if text else UNKNOWN)
            if unseen:
                text = f"{text}\n[It holds {unseen}, which you cannot see.]".strip()
        if source := _source(replied):
            text = f"[It is {source}.]\n{text}".strip()
        return text, files if with_files else ()

    def _content(self, message: Json) -> Content:
        return content_of(message, self._id, self._name)

    def _id_of(self, message: Json) -> str:
        """Message numbers start again in the chats of another bot."""
        return f"{self._id}:{message['chat']['id']}:{message['message_id']}"

    def _author(self, message: Json) -> Literal["person", "bot", "self"]:
        """Whoever writes in a chat's name counts as a bot, since nobody can be billed for it."""
        sender = _sender(message)
        if sender.get("id") == self._id:
            return "self"
        return "bot" if "sender_chat" in message or sender.get("is_bot") else "person"

    def _new_version(self, update: Json, message: Json, content: Content) -> int | None:
        """A checksum of what the message says, or None if an earlier update said the same."""
        key, number = (message["chat"]["id"], message["message_id"]), update["update_id"]
        files = "".join(f"\0{file.name}\0{file.size}" for file in content.files)
        checksum = zlib.crc32((content.text + files).encode(errors="replace"))
        before = self._versions.get(key)
        if before and before[0] == checksum and before[1] != number:
            return None
        self._versions[key] = checksum, number
        return checksum

    def _note_topic(self, message: Json) -> None:
        if name := _topic_name(message):
            number = message.get("message_thread_id") or message["message_id"]
            self._topics[message["chat"]["id"], number] = name

    def _address(self, message: Json) -> Address:
        chat = message["chat"]
        return Address(str(chat["id"]), self._thread(message), chat["type"] != "private")

    def _thread(self, message: Json) -> str | None:
        """Any reply in a supergroup has a thread id, which names the first message of its chain.

        A reply to a reply does not show whether that was a channel's post. Unless that message was
        seen, it counts as a comment until the listener finds that the group has no channel.
        """
        root = message.get("message_thread_id")
        if message.get("is_topic_message"):
            return str(root)
        chat, parent = message["chat"]["id"], message.get("reply_to_message") or {}
        first = (parent if parent.get("message_id") == root else None) if root else message
        if first and not first.get("is_automatic_forward"):
            self._ordinary[chat, first["message_id"]] = None
        return f"{COMMENTS}{root}" if root and (chat, root) not in self._ordinary else None


def _words(message: Json, content: Content) -> tuple[str, Sequence[tuple[str, str]]]:
    """The sender's own words, and those of others. A forward has none of the sender's."""
    if not (source := _source(message)):
        return content.text, ()
    held = ", ".join(file.name for file in content.files) or content.unreadable or UNKNOWN
    return "", [(source, content.text or f"[{held}]")]


def _source(message: Json) -> str:
    """Who wrote a forward, and when. A channel's post in its discussion group is its own."""
    if not (origin := message.get("forward_origin")) or message.get("is_automatic_forward"):
        return ""
    author = origin.get("sender_user") or origin.get("chat") or origin.get("sender_chat") or {}
    name = name_of(author) or origin.get("sender_user_name", "someone")
    date = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(origin["date"]))
    return f"a forwarded message, written by {name} on {date}"


def _sender(message: Json) -> Json:
    """With `sender_chat`, `from` is a stand-in that many people share."""
    return message.get("sender_chat") or message.get("from") or {}


def _topic_name(message: Json) -> str:
    topic = message.get("forum_topic_created") or message.get("forum_topic_edited") or {}
    return str(topic.get("name", ""))


def _communities(address: Address) -> tuple[str, ...]:
    return (address.chat,) if address.group else ()
