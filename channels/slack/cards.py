"""What a message shows beside its text: tables, forwards, link previews and other bots' alerts.

Slack keeps these in `blocks` and `attachments`. The latter are no files, so we call them cards.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from channels.base import Attachment
from channels.slack.reading import files, typed
from channels.transport.payloads import Json

#: The blocks whose elements run on in one line.
INLINE = ("rich_text_section", "rich_text_quote", "rich_text_preformatted")


class Extras(NamedTuple):
    tables: list[str]  # pasted by the sender
    quotes: list[tuple[str, str]]  # the words of others, each after its source
    files: list[Attachment]  # those of forwarded messages


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(dict.fromkeys(filter(None, texts)))


class Cards:
    def __init__(self, bot: str, names: Mapping[str, str]) -> None:
        self._bot, self._names = bot, names

    def of(self, message: Json) -> Extras:
        pasted = [block for block in message.get("blocks", ()) if block["type"] == "table"]
        quotes, shared = [], []
        for card in message.get("attachments", ()):
            kinds = {block["type"] for block in card.get("blocks", ())}
            if kinds == {"table"} and not card.keys() & {"is_share", "from_url", "author_name"}:
                pasted += card["blocks"]
            elif card.get("is_share"):
                theirs = [replace(file, quoted=True) for file in files(card)[0]]
                words = self._card(card | {"author_name": None}) or _lines(f.name for f in theirs)
                quotes.append((self._source(card), words))
                shared += theirs
            else:
                quotes.append(("a link's preview", self._card(card)))
        return Extras([self._block(table) for table in pasted], quotes, shared)

    def whole(self, message: Json) -> str:
        """A bot's post, whose text can be a mere summary of its blocks and cards."""
        blocks = map(self._block, message.get("blocks", ()))
        cards = map(self._card, message.get("attachments", ()))
        return _lines([self._typed(message.get("text", "")), *blocks, *cards])

    def _source(self, forward: Json) -> str:
        source = "a forwarded message"
        if author := forward.get("author_name") or forward.get("author_subname"):
            source += f" from {self._typed(author)}"
        with suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
            source += f", written {datetime.fromtimestamp(float(forward['ts']), UTC):%F %R} UTC"
        return source

    def _typed(self, text: object) -> str:
        return typed(str(text), self._bot, self._names)

    def _card(self, card: Json) -> str:
        texts = [card.get(key) for key in ("pretext", "author_name", "title", "title_link", "text")]
        for field in card.get("fields") or ():
            texts.append(": ".join(str(field[key]) for key in ("title", "value") if field.get(key)))
        lines = [self._typed(text or "") for text in texts]
        lines += map(self._block, card.get("blocks", ()))
        if not any(lines):
            lines.append(self._typed(card.get("fallback") or ""))
        return _lines([*lines, self._typed(card.get("footer") or "")])

    def _block(self, block: Json) -> str:
        kind, text = block.get("type"), block.get("text", "")
        if isinstance(style := block.get("style"), dict) and style.get("strike"):
            return f"~~{self._block(block | {'style': None})}~~"
        if kind == "table":
            return "\n".join(f"| {' | '.join(map(self._cell, row))} |" for row in block["rows"])
        if kind in ("mrkdwn", "plain_text"):
            return self._typed(text)
        if kind == "link":
            return f"[{text}]({block['url']})" if text not in ("", block["url"]) else block["url"]
        if kind == "user":
            return self._typed(f"<@{block['user_id']}>")
        if kind == "emoji":
            return f":{block['name']}:"
        if kind == "actions":
            return ""
        inner = map(self._block, [*block.get("fields", ()), *block.get("elements", ())])
        own = self._block(text) if isinstance(text, dict) else str(text or block.get("value", ""))
        return ("" if kind in INLINE else "\n").join(filter(None, [own, *inner]))

    def _cell(self, cell: Json | None) -> str:
        return " ".join(self._block(cell or {}).split()).replace("|", r"\|")
