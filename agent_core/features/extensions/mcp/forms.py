"""Asks in the chat, one field at a time, for what a server wants to know (elicitation)."""

import json
import re
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.store import Json
from agent_core.util.language import N_, joined, narrowed, tr
from agent_core.util.sanitize import visible
from agent_core.util.text import encodable, escaped, one_line

MAX_FIELDS, MAX_CHOICES, MAX_TRIES = 20, 50, 3
CANCELLED: Json = {"action": "cancel"}
_YES_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
#: By a field's type or format.
_HOW = {
    "boolean": N_("Reply with `yes` or `no`."),
    "integer": N_("Reply with a whole number."),
    "number": N_("Reply with a number, such as `1.5`."),
    "array": N_("Reply with the numbers of your choices, with commas between."),
    "email": N_("Reply with an email address."),
    "uri": N_("Reply with a web address."),
    "date": N_("Reply with a date, such as `2030-12-31`."),
    "date-time": N_("Reply with a time, such as `2030-12-31T09:00:00Z`."),
}
#: Not `pattern`: a slow one would stall every chat.
_BOUNDS = ("minimum", "maximum", "minLength", "maxLength", "minItems", "maxItems")


def _shown(text: object, length: int = 300) -> str:
    return escaped(one_line(visible(encodable(str(text))), length))


class Field:
    def __init__(self, name: str, schema: Json, required: bool) -> None:
        self.name, self.schema, self.kind = name, schema, schema.get("type")
        self.optional = "default" in schema or not required
        listing = schema.get("items", {}) if self.kind == "array" else schema
        values = listing.get("enum", [])
        #: Each one's value and its label.
        self.choices = list(zip(values, listing.get("enumNames") or values, strict=True)) or [
            (one["const"], one.get("title", one["const"]))
            for one in listing.get("oneOf") or listing.get("anyOf") or ()
        ]

    def question(self) -> str:
        schema = self.schema
        title = _shown(schema.get("title") or self.name, 100)
        about = f"**{title}** {_shown(schema.get('description', ''))}" if title else ""
        listed = enumerate(self.choices[:MAX_CHOICES], 1)
        choices = "\n".join(f"{number}. {_shown(label, 100)}" for number, (_, label) in listed)
        usual = tr("Reply with the number of your choice.") if choices else tr("Reply with text.")
        how = _HOW.get(str(self.kind)) or _HOW.get(schema.get("format", "")) or usual
        skip = tr("`skip` leaves it empty.") if self.optional else ""
        if "default" in schema:
            skip = tr("`skip` takes “{default}”.", default=_shown(schema["default"], 100))
        ways = joined(" ", [how, skip, tr("`decline` sends nothing.")])
        return joined("\n\n", [about, choices, ways])

    def read(self, reply: str) -> Any:
        """Raises Problem, saying what is wrong."""
        value: Any = reply
        if self.kind == "array":
            value = [self._chosen(word) for word in self._parts(reply)]
        elif self.choices:
            value = self._chosen(reply)
        elif self.kind == "boolean":
            if (value := _YES_NO.get(narrowed(reply).lower().strip(".!"))) is None:
                raise Problem(tr("That is not `yes` or `no`."))
        elif self.kind in ("integer", "number"):
            reply = narrowed(reply)
            fraction = r"(\.[0-9]{1,30})?" if self.kind == "number" else ""
            if not re.fullmatch(rf"-?(0|[1-9][0-9]{{0,17}}){fraction}", reply):
                raise Problem(tr("That is not such a number."))
            value = json.loads(reply)
        rules = {key: self.schema[key] for key in _BOUNDS if key in self.schema}
        rules["format"] = self.schema.get("format", "")
        checker = Draft202012Validator(rules, format_checker=FormatChecker(["email", "date"]))
        for error in checker.iter_errors(value):
            raise Problem(tr("That does not fit: {why}.", why=_shown(error.message)))
        return value

    def _parts(self, reply: str) -> Iterator[str]:
        """A label may itself hold a Chinese comma."""
        labels = {str(label) for _, label in self.choices}
        for part in map(str.strip, reply.split(",")):
            yield from [part] if part in labels else map(str.strip, re.split("[，、]", part))

    def _chosen(self, word: str) -> Any:
        """By its label first, since labels may be numbers themselves."""
        for value, label in self.choices:
            if word.casefold() in (str(label).casefold(), str(value).casefold()):
                return value
        if word.isdecimal() and len(word) < 5 and 1 <= int(word) <= len(self.choices):
            return self.choices[int(word) - 1][0]
        raise Problem(tr("That is not one of the choices."))


async def fill_in(ctx: Context, server: str, message: str, schema: Json) -> Json:
    """The answer to an elicitation request. No model sees the question or the replies."""
    wanted, required = schema.get("properties") or {}, schema.get("required") or ()
    if len(wanted) > MAX_FIELDS:
        return CANCELLED
    fields = [Field(name, shape, name in required) for name, shape in wanted.items()]
    who = tr("The server {server} asks, and will get what you reply:", server=_shown(server))
    lead = joined("\n\n", [who, f"> {_shown(message, 2000)}"])
    content: Json = {}
    for field in fields or [Field("", {"type": "boolean"}, required=True)]:
        for _ in range(MAX_TRIES):
            reply = await ctx.chat.ask(ctx, joined("\n\n", [lead, field.question()]))
            if reply is None:
                return CANCELLED
            word, lead = narrowed(reply).lower().strip("`.!"), ""
            if word == "decline":
                return {"action": "decline"}
            try:
                if word != "skip":
                    content[field.name] = field.read(reply)
                elif not field.optional:
                    raise Problem(tr("This one cannot be skipped."))
                elif "default" in field.schema:
                    content[field.name] = field.schema["default"]
                break
            except Problem as problem:
                lead = problem.args[0]
        else:
            return CANCELLED
    if not fields and not content.popitem()[1]:
        return {"action": "decline"}
    return {"action": "accept", "content": content}
