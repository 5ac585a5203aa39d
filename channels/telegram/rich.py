"""Telegram's rich messages, such as pasted formatted text, as plain words."""

from itertools import count
from textwrap import indent
from typing import Any

from channels.telegram.shared import in_words
from channels.transport.payloads import Json

_MARKS = {"strikethrough": "~~{}~~", "superscript": "^({})", "subscript": "_({})"}


class RichText:
    """Keeps what carries meaning (headings, lists, tables, code, addresses) and drops the rest."""

    def __init__(self, blocks: list[Json], bot_id: int, bot_name: str) -> None:
        self._bot_id, self._bot_name = bot_id, bot_name
        self.mentions_bot = False
        self.mentions: list[str] = []  # the ids of the other people that it names
        self.blocks: list[Json] = []  # nested ones too, since any of them may hold a file
        self.text = self._join(blocks, "\n\n").strip()

    def _join(self, blocks: list[Json], gap: str = "\n") -> str:
        return gap.join(filter(None, map(self._block, blocks)))

    def _block(self, block: Json) -> str:
        """Read by its fields, so that a kind which Telegram adds later keeps its words."""
        self.blocks.append(block)
        lines = [
            in_words(block),
            self._inline(block.get("summary")),
            self._inline(block.get("text") or block.get("expression")),
            self._join(block.get("blocks", [])),
            *map(self._item, block.get("items", ())),
            self._table(block.get("cells", [])),
            self._inline(block.get("caption")),
            self._inline(block.get("credit")),
        ]
        text = "\n".join(filter(None, lines))
        match block.get("type"):
            case "heading":
                return f"{'#' * min(block.get('size', 1), 6)} {text}"
            case "pre":
                return f"```{block.get('language', '')}\n{text}\n```"
            case "blockquote" | "pullquote":
                return indent(text, "> ")
        return text

    def _item(self, item: Json) -> str:
        label = f"{item.get('label') or '-'} "
        box = ("[x] " if item.get("is_checked") else "[ ] ") if item.get("has_checkbox") else ""
        return label + box + self._block(item).replace("\n", "\n" + " " * len(label))

    def _table(self, rows: list[list[Json]]) -> str:
        """A merged cell leaves blanks, so that the others stay in their columns."""
        grid: list[dict[int, str]] = [{} for _ in rows]
        for y, row in enumerate(rows):
            for cell in row:
                x = next(x for x in count() if x not in grid[y])
                for covered in grid[y : y + cell.get("rowspan", 1)]:
                    covered |= dict.fromkeys(range(x, x + min(cell.get("colspan", 1), 20)), "")
                grid[y][x] = " ".join(self._inline(cell).split()).replace("|", r"\|")
        return "\n".join(f"| {' | '.join(row[x] for x in sorted(row))} |" for row in grid)

    def _inline(self, text: Any) -> str:
        """A string, a list of texts, or an object that wraps one."""
        if isinstance(text, list):
            return "".join(map(self._inline, text))
        if not isinstance(text, dict):
            return str(text or "")
        named = text.get("username", "").lower().removeprefix("@") == self._bot_name
        if named or text.get("user", {}).get("id") == self._bot_id:
            self.mentions_bot = True
            return ""
        if "user" in text:
            self.mentions.append(str(text["user"]["id"]))
        words = self._inline(
            text.get("text") or text.get("alternative_text", text.get("expression"))
        )
        words = _MARKS.get(text.get("type", ""), "{}").format(words)
        extra = self._inline(text.get("url") or text.get("credit"))
        return f"{words} ({extra})" if extra and extra != words else words
