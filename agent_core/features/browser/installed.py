"""Finds Playwright and Chromium without loading either."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

#: The programs themselves. The scripts in /usr/bin need /etc, and a snap cannot run in a sandbox.
CHROMIUMS = (
    "/usr/lib/chromium/chromium",
    "/usr/lib64/chromium-browser/chromium-browser",
    "/usr/lib/chromium-browser/chromium-browser",
    "/opt/google/chrome/chrome",
)
LIBRARIES = ("playwright", "greenlet")


class Installed(NamedTuple):
    chromium: Path | None
    libraries: dict[str, Path]  # the folder of each that is there

    @property
    def missing(self) -> str:
        """How to get what is missing, or ""."""
        if sys.platform != "linux":
            return "It needs Linux, with bubblewrap."
        steps = []
        if len(self.libraries) < len(LIBRARIES):
            steps.append("Install the extra: `pipx install --force '.[browser]'` in the clone.")
        if not self.chromium:
            steps.append(
                "Install the package `chromium`, or on Ubuntu, where that is a snap, Google Chrome."
            )
        return " ".join(steps)


def find() -> Installed:
    programs = (Path(name).resolve() for name in CHROMIUMS if os.access(name, os.X_OK))
    specs = filter(None, map(find_spec, LIBRARIES))
    folders = {spec.name: Path(spec.origin).resolve().parent for spec in specs if spec.origin}
    return Installed(next(programs, None), folders)
