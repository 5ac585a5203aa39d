"""One of Slack's messages as an IncomingMessage, with the names that are known. No calls."""

from dataclasses import replace
from typing import Literal

from channels.base import Address, IncomingMessage
from channels.language import N_
from channels.slack.cards import Cards
from channels.slack.directory import Directory
from channels.slack.reading import MENTION, address_of, files, senders_team, typed
from channels.transport.payloads import Json, read_or_skip

#: The other subtypes are Slack's own notices, such as that of a new topic.
SPOKEN = (None, "file_share", "thread_broadcast", "me_message", "bot_message")
MAX_NAMES = 5  # of those whom one message mentions, how many are looked up


class Messages:
    def __init__(self, people: Directory, bot: str, bot_id: str) -> None:
        """`bot` is the bot's user id. Some of its posts carry only its `bot_id`."""
        self.bot, self._bot_id, self._people = bot, bot_id, people
        self._cards = Cards(bot, people.names)

    def author(self, message: Json) -> Literal["person", "bot", "self"] | None:
        user, app = message.get("user"), message.get("bot_id")
        if message.get("subtype") not in SPOKEN or not (user or app):
            return None
        if user == self.bot or app == self._bot_id:
            return "self"
        return "bot" if app or user == "USLACKBOT" else "person"

    def calls_bot(self, chat: str, message: Json) -> bool:
        named = not address_of(chat).group or self.bot in MENTION.findall(message.get("text", ""))
        return named and self.author(message) == "person"

    def address(self, chat: str, message: Json) -> Address:
        """A mention in a channel opens a thread, which has its id."""
        address = address_of(chat, message.get("thread_ts"))
        if address.group and not address.thread and self.calls_bot(chat, message):
            return replace(address, thread=message["ts"])
        return address

    def mentions(self, text: str) -> list[str]:
        return [user for user in dict.fromkeys(MENTION.findall(text)) if user != self.bot]

    def people(self, message: Json) -> list[str]:
        """Those whose names it needs. A bot's post brings its own."""
        sender = [message["user"]] if self.author(message) == "person" else []
        return sender + self.mentions(message.get("text", ""))[:MAX_NAMES]

    def communities(self, address: Address, user: str, team: str | None = None) -> list[str]:
        """`team` must be the sender's own. The one that a payload is addressed to would let in
        every outsider who shares a channel."""
        teams = [team] if team else self._people.teams.get(user, [])
        return [*teams, address.chat] if address.group else teams

    def read(self, chat: str, message: Json) -> IncomingMessage | None:
        """None for a notice, and for what cannot be read."""
        return read_or_skip(self._read, chat, message)

    def is_edit(self, chat: str, old: Json, new: Json) -> bool:
        """Slack also reports a change when a message gets a link's preview or a reply."""

        def content(message: Json) -> object:
            cards = [card for card in message.get("attachments", ()) if "from_url" not in card]
            read = self.read(chat, message | {"attachments": cards})
            return read and (read.text, read.attachments)

        return content(old) != content(new) if old else "edited" in new

    def _read(self, chat: str, message: Json) -> IncomingMessage | None:
        if not (author := self.author(message)):
            return None
        raw, ts, address = message.get("text", ""), message["ts"], self.address(chat, message)
        sender, names = message.get("user") or message["bot_id"], self._people.names
        text, name = typed(raw, self.bot, names), names.get(sender, "")
        attachments, unreadable = files(message)
        context: list[tuple[str, str]] = []
        if author != "person":
            text = read_or_skip(self._cards.whole, message) or text
            name = message.get("username") or message.get("bot_profile", {}).get("name") or name
        elif cards := read_or_skip(self._cards.of, message):
            text, context = "\n\n".join([text, *cards.tables]).strip(), cards.quotes
            attachments += cards.files
        else:
            unreadable = N_("a part of that message")
        opening = MENTION.match(raw.lstrip())
        return IncomingMessage(
            f"{chat}/{ts}",
            sender,
            address,
            text,
            sender_name=name,
            sent_at=float(ts),
            context=context,
            attachments=attachments,
            unreadable=unreadable,
            communities=self.communities(address, sender, senders_team(message)),
            post=ts,
            addressed=self.calls_bot(chat, message),
            aside=bool(opening and opening[1] != self.bot),
            author=author,
            mentions=self.mentions(raw),
            timezone=self._people.zones.get(sender, ""),
            language=self._people.languages.get(sender, ""),
        )
