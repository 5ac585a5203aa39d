"""Finds the LaTeX in Markdown, and leaves prices and shell variables alone."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_FORMULA = re.compile(
    r"\$(?<![\\$]\$)\$(?!\$)(?P<dollars>(?:[^$\\`]|\\[^`])++)(?:\$\$(?![$\d])|\\?\$?\Z)"
    r"|\$(?<![\\$?&A-Za-z0-9]\$)(?![\s$])(?P<dollar>(?:[^$\\`\n]|\\[^`\n])++)(?<!\s)"
    r"\$(?![A-Za-z0-9_$({])"
    r"|\\(?<![\\A-Za-z0-9]\\)\[(?P<brackets>(?:[^\\`]|\\[^\[\]`])++)(?:\\\]|\\?\Z)"
    r"|\\(?<![\\+?^\]A-Za-z0-9]\\)(?<![.a-z]\*\\)"  # nor in a regular expression
    r"\((?P<parentheses>(?:[^\\`\n]|\\[^()`\n])++)\\\)"
    r"|\\(?<!\\\\)begin\{(?P<name>(?:equation|align|gather)(?:ed|\*)?)\}"
    r"(?P<environment>(?:(?!\\(?:begin|end)\{(?:equation|align|gather))[^`])++)"
    r"(?:\\end\{(?P=name)\}|\Z)"
)
_NO_PRICE, _OPENING = re.compile(r"\$(?!\d)"), re.compile(r"\\(?:[(\[]|begin)")
_COMMAND = re.compile(r"(?<!\\)\\[A-Za-z]{2}")
_SCRIPT = re.compile(r"[\w)}]\^[\w({+-]|(?<![A-Za-z])[A-Za-z]_[\w{]")
#: Operands with an operator between them, and no word of over three letters.
_PLAIN = re.compile(
    r"(?!.*[A-Za-z]{4})(?!.*\w ++\w)(?!\| )[-+(\[|]*+[A-Za-z0-9][-+*/=<>()\[\]{}|!',.: A-Za-z0-9]*+"
    r"(?<![-+*/=<>(\[,.:])"
)
_BLANK_LINE = re.compile(r"\n[ \t>]*+\n")
_CLOSED = re.compile(r"(?:\$\$|\\\]|\\end\{[a-z*]++\})\Z")


class Formula(NamedTuple):
    start: int
    end: int
    latex: str
    display: bool  # it may take several lines
    closed: bool  # a growing answer may end inside one


def may_have_formulas(markdown: str) -> bool:
    """Far quicker than looking for them."""
    return bool(
        ("$" in markdown and _NO_PRICE.search(markdown))
        or ("\\" in markdown and _OPENING.search(markdown))
    )


def formulas(markdown: str) -> Iterator[Formula]:
    """Those inside code too."""
    at = 0
    while match := _FORMULA.search(markdown, at):
        kind = match.lastgroup or ""
        display = kind not in ("dollar", "parentheses")
        closed = not display or bool(_CLOSED.search(match[0][-20:]))
        if _is_meant(kind, match[kind], closed):
            at = match.end()
            yield Formula(match.start(), at, match[kind], display, closed)
        else:
            at = match.start() + 2


def _is_meant(kind: str, inside: str, closed: bool) -> bool:
    set_apart = inside.lstrip(" ").startswith("\n")
    if _BLANK_LINE.search(inside) and not (set_apart and closed):
        return False
    if kind == "brackets" and not (closed or inside[0].isspace()):
        return False
    if kind == "environment" or _COMMAND.search(inside) or (set_apart and kind == "dollars"):
        return True
    if kind == "brackets":  # these are also how a plain bracket is escaped
        return inside[0].isspace() and bool(_SCRIPT.search(inside) or (set_apart and "=" in inside))
    paired = sum(map(inside.count, "([")) == sum(map(inside.count, ")]"))
    inside = inside.replace("\\%", "")
    return closed and paired and bool(_SCRIPT.search(inside) or _PLAIN.fullmatch(inside.strip()))
