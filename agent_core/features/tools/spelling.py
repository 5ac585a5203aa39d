"""Finds a file whose name the model has retyped with other spaces or in another Unicode form.

A screenshot from a Mac has a narrow no-break space in its name, and accents as separate characters.
"""

import os
from contextlib import suppress
from pathlib import Path
from unicodedata import category, normalize


def plain(name: str) -> str:
    if not name.isascii():  # "No" holds the likes of ² and ½, which differ from plain digits
        visible = (letter for letter in name if category(letter) != "Cf")
        name = "".join(c if category(c) == "No" else normalize("NFKC", c) for c in visible)
    return " ".join(normalize("NFC", name).split())


def as_spelt(path: Path, root: Path) -> Path:
    """`path`, with each name below `root` that does not exist replaced by its only look-alike."""
    found = root
    for name in path.relative_to(root).parts:
        if not os.path.lexists(found / name):
            with suppress(OSError):
                wanted = plain(name)
                alike = [other for other in os.listdir(found) if plain(other) == wanted]
                name = alike[0] if len(alike) == 1 else name
        found /= name
    return found
