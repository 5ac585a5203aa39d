"""The shared, read-only layer of Python packages that commands find first on their PATH.

    shared/        a virtual environment that holds the packages
    bin/python     an empty one in front of it, which puts a person's own installs before those
    packages.json  what was asked for, written last

pip refuses to install for a user what an environment's own package would hide, hence the two.
"""

import json
import sys
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from agent_core.sandbox.listener import own_python
from agent_core.util.files import stamp_of

FOLDER, SHARED, RECORD = "cache/packages", "shared", "packages.json"
USUAL = (
    *("numpy", "pandas", "matplotlib", "openpyxl", "xlsxwriter", "python-docx", "python-pptx"),
    *("pypdf", "pdfplumber", "reportlab", "pillow", "imageio"),
    *("lxml", "defusedxml", "pyyaml", "requests"),
)


class Layer(NamedTuple):
    folder: Path
    wanted: tuple[str, ...]  # as pip takes them
    python: str  # the interpreter that it was built on

    @property
    def works(self) -> bool:
        return self.python == python_mark()


def python_mark() -> str:
    return f"{own_python()[0]} {sys.version_info.major}.{sys.version_info.minor}"


def find_layer(home: Path) -> Layer | None:
    """The home folder's, or else one that came with the installation, as in the image."""
    for record in (home / FOLDER / RECORD, Path(sys.prefix, FOLDER, RECORD)):
        if layer := _read(record, stamp_of(record)):
            return layer
    return None


@lru_cache(8)
def _read(record: Path, stamp: object) -> Layer | None:
    try:
        fields = json.loads(record.read_bytes())
        return Layer(record.parent.resolve(), tuple(map(str, fields["wanted"])), fields["python"])
    except (OSError, ValueError, LookupError, TypeError):
        return None
