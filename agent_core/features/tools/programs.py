"""Gives a command Python, the shared packages and its person's own, and tells the model of them."""

import re
import shutil
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from agent_core.sandbox.job import PATH, Job, Mount, Runner
from agent_core.sandbox.listener import own_python
from agent_core.sandbox.packages import SHARED, Layer, find_layer

#: Where a sandbox shows the layer, and in a group the person's own installs.
PACKAGES, OWN = Path("/packages"), Path("/own")
MAX_NAMED = 40
WORTH_NAMING = ("soffice", "pandoc", "pdftoppm", "tesseract", "ffmpeg", "convert", "node", "git")
ENV = {
    "OPENBLAS_NUM_THREADS": "1",  # each thread takes 40 MB
    "PIP_NO_CACHE_DIR": "1",  # these two would fill the quota
    "PIP_COMPILE": "0",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "PIP_PROGRESS_BAR": "off",
    "EMAIL": "miniclaw@localhost",  # git commits nothing without one; its own settings go first
}


def usable_layer(home: Path, runner: Runner) -> Layer | None:
    layer = None if runner.has_image else find_layer(home)
    return layer if layer and layer.works else None


@lru_cache(4)
def described(layer: Layer | None) -> str:
    """For the tool's description."""
    if not layer:
        return ""
    names = [re.split(r"[^\w.-]", line)[0] for line in layer.wanted]
    more = " and more (pip list)" * (len(names) > MAX_NAMED)
    programs = ", ".join(name for name in WORTH_NAMING if shutil.which(name, path=PATH))
    text = f" python has {', '.join(names[:MAX_NAMED])}{more}."
    return f"{text} Also here: {programs}." if programs else text


def equipped(job: Job, runner: Runner, layer: Layer | None, own: Mount | None) -> Job:
    """`own` is the home folder in a group, whose workspace anyone can read and write. Otherwise one
    member's install would run in the others' commands, and a login saved in ~ would be theirs."""
    if runner.has_image:
        return job
    (python, folders), env = own_python(), dict(ENV)
    binds, cwd = [*folders, *job.binds], job.folder if runner.in_place else job.cwd
    local = own.inside if own else cwd / ".local"
    path = [local / "bin", *[python.parent] * bool(folders)]
    if layer:
        top = layer.folder if runner.in_place else PACKAGES
        binds.append(Mount(layer.folder, top))
        path = [top / "bin", local / "bin", top / SHARED / "bin"]
    if own:
        binds += [own] * own.source.is_dir()
        env |= {"HOME": str(local), "PYTHONUSERBASE": str(local)}
    if not runner.in_place:
        env["PIP_BREAK_SYSTEM_PACKAGES"] = "1"  # Debian's pip wants it even for ~/.local
        if not (own or job).writable:  # matplotlib and LibreOffice must be able to write these
            env |= {f"XDG_{kind.upper()}_HOME": f"/tmp/{kind}" for kind in ("cache", "config")}
    return replace(job, binds=binds, path=path, env={**env, **job.env})
