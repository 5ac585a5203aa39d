"""Builds or extends the sandbox's layer of Python packages."""

import asyncio
import fcntl
import json
import os
import re
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE, STDOUT

from agent_core.errors import Problem
from agent_core.sandbox.listener import own_python
from agent_core.sandbox.packages import FOLDER, RECORD, SHARED, USUAL, find_layer, python_mark
from agent_core.sandbox.proxy import Connection, Denied, Proxy
from agent_core.util import paths
from agent_core.util.masking import Masker
from agent_core.util.text import one_line
from gateway.config.settings import PROXY_FIELDS, Settings
from gateway.network.tunnel import NoTunnel, open_tunnel

MAX_PACKAGES = 200
_REQUIREMENT = re.compile(
    r"(?a)[^\W_][\w.-]{0,99}(\[[\w,.-]{1,99}\])?([<>=!~][\w.*+!<>=~,]{1,99})?"
)
_SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
#: For the front environment. Python runs such a line at its start.
_ORDER = (
    "import site, sys; site.check_enableusersite() and site.addsitedir(site.getusersitepackages());"
    f" site.addsitedir(sys.prefix + '/{SHARED}/{_SITE}')\n"
)
#: pip writes the second form where the interpreter's path is long or has a space.
_SHEBANG = re.compile(rb"\A#!(?:.*/python[\d.]*|/bin/sh\n'''exec' .*\n' ''')\n")


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()


async def build(settings: Settings, more: Sequence[str] = (), *, fresh: bool = False) -> str:
    """Returns a line that says what the layer holds now. With `fresh`, earlier additions go."""
    for line in more:
        if not _REQUIREMENT.fullmatch(line):
            example = "Name packages as in `miniclaw packages scipy 'sympy>=1.13'`."
            raise Problem(f"`{one_line(line, 60)}` is not a package's name. {example}")
    folder = (settings.home / FOLDER).resolve()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            layer = find_layer(settings.home)
            earlier = layer.wanted if layer and not fresh else USUAL
            wanted = [*{_name(line): line for line in (*earlier, *more)}.values()]
            if len(wanted) > MAX_PACKAGES:
                raise Problem(f"The layer takes up to {MAX_PACKAGES} names. Give fewer.")
            if layer and layer.works and layer.folder == folder and not fresh:
                await _install(settings, folder, wanted)
            else:
                await _replace(settings, folder, wanted)
    except BlockingIOError:
        raise Problem("Another `miniclaw packages` is running. Wait for it.") from None
    except OSError as error:
        raise Problem(f"Cannot write {error.filename or folder}: {error.strerror}.") from None
    size = sum(found.st_size for _, found in paths.walk(folder))
    return f"Commands now have python with {', '.join(wanted)} ({size // 2**20} MB in {folder})."


async def _replace(settings: Settings, folder: Path, wanted: list[str]) -> None:
    """Built aside, so that a failure leaves the old layer as it was."""
    draft = folder.with_suffix(".new")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        await _install(settings, draft, wanted)
        shutil.rmtree(folder)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


async def _install(settings: Settings, folder: Path, wanted: list[str]) -> None:
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    shared, mask = folder / SHARED, Masker(settings.secrets)
    waiting, python = {*map(_name, wanted)}, str(shared / "bin/python")
    columns = (BarColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    with Progress(*columns, transient=True, disable=not sys.stdout.isatty()) as bar:
        task = bar.add_task("Making the environment", total=100)

        def show(line: str) -> None:
            if found := re.match(r"(?:Collecting|Requirement already satisfied:) (\S+)", line):
                waiting.discard(name := _name(found[1]))
                done = 55 - 45 * len(waiting) / len(wanted)
                bar.update(task, completed=done, description=f"Fetching {name}")
            elif line.startswith("Installing collected"):
                bar.update(task, completed=60, description="Installing")

        if not shared.exists():
            venv = [str(own_python()[0]), "-Im", "venv"]
            if await _run([*venv, str(shared)]):
                raise Problem(
                    "Python cannot make a virtual environment. On Debian and Ubuntu: "
                    "sudo apt install python3-venv"
                )
            await _run([*venv, "--without-pip", "--system-site-packages", str(folder)])
            (folder / _SITE / "order.pth").write_text(_ORDER)
        pip = [python, "-Im", "pip", "install", "--disable-pip-version-check", "--no-input"]
        pip += ["--no-user", "--prefer-binary", "--no-compile", "--progress-bar", "off", *wanted]
        async with _proxies(settings) as proxies:
            if fault := await _run(pip, proxies, show):
                fix = "Check the names, the network, and `pip config list`."
                raise Problem(f"pip failed. {fix}\n{mask.secrets(fault)}")
        bar.update(task, completed=80, description="Compiling")  # which no command could do there
        await _run(
            [python, "-Im", "compileall", "-qq", "-j0", "-x", "/tests/", str(shared / _SITE)]
        )
    for script in (shared / "bin").iterdir():  # a sandbox shows the folder under another path
        text = script.read_bytes() if script.is_file() and not script.is_symlink() else b""
        if _SHEBANG.match(text):
            paths.write(script, _SHEBANG.sub(b"#!/usr/bin/env python\n", text))
    paths.write(folder / RECORD, json.dumps({"wanted": wanted, "python": python_mark()}).encode())


async def _run(
    argv: list[str], env: dict[str, str] | None = None, show: Callable[[str], None] = lambda _: None
) -> str:
    """The last lines that it printed, if it failed."""
    child = await asyncio.create_subprocess_exec(
        *argv, env={**os.environ, **(env or {})}, limit=2**22, stdout=PIPE, stderr=STDOUT
    )
    assert child.stdout
    lines = []
    try:
        async for line in child.stdout:
            lines.append(one_line(line.decode(errors="replace"), 300))
            show(lines[-1])
        return "\n".join(lines[-4:] or ["It printed nothing."]) if await child.wait() else ""
    finally:
        if child.returncode is None:
            child.kill()
            await child.wait()


@asynccontextmanager
async def _proxies(settings: Settings) -> AsyncIterator[dict[str, str]]:
    """The variables for pip, which reads no .env. It speaks no SOCKS either, so we relay that."""
    if not any(proxy.socks for proxy in settings.proxies.by_scheme.values()):
        yield {name: value for name in PROXY_FIELDS if (value := getattr(settings, name))}
        return

    async def relay(one: Connection) -> None:
        if not (proxy := settings.proxies.route(one.method == "CONNECT", one.host, one.port)):
            return await one.relay(await asyncio.open_connection(one.host, one.port))
        try:
            return await one.relay(await open_tunnel(proxy, one.host, one.port))
        except NoTunnel as error:
            raise Denied(str(error), 502) from None

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(Proxy(relay, lambda _: None, 2**20).serve(listener))
        try:
            yield dict.fromkeys(PROXY_FIELDS, address) | {"no_proxy": ""}
        finally:
            serving.cancel()
            await asyncio.wait([serving])
