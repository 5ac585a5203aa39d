"""Marks that are meant literally pass the Markdown parser disguised as Unicode noncharacters.

A disguise is taken off wherever it ends up, so it does no harm inside code or an address.
"""

import re

_MARKS = "*_~<>|:\\[]#+-=&`"
DISGUISE = {mark: chr(0xFDD0 + number) for number, mark in enumerate(_MARKS)}
#: The parser takes this for a letter, and it is never shown.
LETTER = "\ufdef"
#: What a text must not bring along.
UNFIT = re.compile("[\ud800-\udfff\ufdd0-\ufdef]")

_ON = str.maketrans(DISGUISE)
_OFF = {disguise: mark for mark, disguise in DISGUISE.items()} | {LETTER: ""}


def literal(text: str) -> str:
    """Markdown in which every character of the text stands for itself."""
    return LETTER + text.translate(_ON).replace("\n", "\n" + LETTER) + LETTER


def reveal(text: str) -> str:
    if text.isascii() or text.isprintable():  # a noncharacter is not
        return text
    return UNFIT.sub(lambda match: _OFF.get(match[0], "\ufffd"), text)
