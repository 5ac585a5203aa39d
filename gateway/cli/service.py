"""`miniclaw service`: `miniclaw serve` as a user service, under systemd or launchd."""

import getpass
import os
import plistlib
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from agent_core.errors import Problem
from agent_core.presets import preset_of
from agent_core.util.files import write_text
from gateway.config import env_file
from gateway.config.loading import (
    FIELDS,
    home_folder,
    load_settings,
    read_dotenv,
    read_settings,
    require_model,
)
from gateway.config.settings import SHARED_FIELDS

#: -P keeps the working directory off the import path.
SERVE = [sys.executable, "-P", "-c", "from gateway.cli import main; main()", "serve"]
LABEL = "org.miniclaw.gateway"
SETTLE_SECONDS = 15  # how long launchd may take to free the label of a job that has ended
#: launchctl's exit codes for a job that has already stopped, or is stopping.
STOPPING = (3, 36, 37)
UNIT_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%"})


def _output(*command: str) -> bytes | None:
    """What the command prints, or None if it fails."""
    done = subprocess.run(command, capture_output=True, check=False)
    return None if done.returncode else done.stdout


def _run(*command: str, harmless: tuple[int, ...] = ()) -> None:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if done.returncode not in (0, *harmless):
        raise Problem(
            f"`{' '.join(command)}` failed: {done.stderr.strip()}\n"
            "It needs a login of your own (at the desktop or by ssh), and not su or sudo."
        )


def _wait_for(seconds: float, condition: Callable[[], bool]) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.1)
    return True


def _environment(home: Path) -> dict[str, str]:
    """The only variables in the service's file. PATH finds the sandbox and MCP servers."""
    return {"MINICLAW_HOME": str(home), "PATH": os.environ.get("PATH", os.defpath)}


class Systemd:
    def __init__(self) -> None:
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
        self.path = folder / "systemd/user/miniclaw.service"

    def text(self, home: Path, stop_seconds: int) -> str:
        def quoted(word: str) -> str:
            return f'"{word.translate(UNIT_ESCAPES)}"'

        variables = " ".join(quoted(f"{k}={v}") for k, v in _environment(home).items())
        return (
            "[Unit]\nDescription=MiniClaw\nStartLimitIntervalSec=0\n\n"
            f"[Service]\nExecStart={' '.join(map(quoted, SERVE))}\nEnvironment={variables}\n"
            f"Restart=always\nRestartSec=10\nKillMode=mixed\nTimeoutStopSec={stop_seconds}\n"
            "UMask=0077\nSyslogIdentifier=miniclaw\n\n[Install]\nWantedBy=default.target\n"
        )

    def start(self) -> None:
        _run("systemctl", "--user", "daemon-reload")
        _run("systemctl", "--user", "enable", self.path.name)
        _run("systemctl", "--user", "restart", self.path.name)
        click.echo(
            f"To keep it running after you log out: loginctl enable-linger {getpass.getuser()}"
        )

    def remove(self) -> None:
        try:
            _run("systemctl", "--user", "disable", "--now", self.path.name)
        finally:
            self.path.unlink()
        _run("systemctl", "--user", "daemon-reload")

    def running(self) -> bool:
        return _output("systemctl", "--user", "is-active", self.path.name) is not None

    def logs(self, lines: int, follow: bool) -> list[str]:
        tail = ["-n", str(lines), "-f"] if follow else ["-n", str(lines)]
        return ["journalctl", f"--user-unit={self.path.name}", "--no-pager", "-o", "cat", *tail]


class Launchd:
    def __init__(self) -> None:
        self.path = Path.home() / f"Library/LaunchAgents/{LABEL}.plist"
        self._log = Path.home() / "Library/Logs/miniclaw.log"
        self._domain = f"gui/{os.getuid()}"

    def text(self, home: Path, stop_seconds: int) -> str:
        return plistlib.dumps(
            {
                "Label": LABEL,
                "ProgramArguments": SERVE,
                "EnvironmentVariables": _environment(home),
                "RunAtLoad": True,
                "KeepAlive": True,
                "ExitTimeOut": stop_seconds,
                "Umask": 0o077,
                "StandardOutPath": str(self._log),
                "StandardErrorPath": str(self._log),
            }
        ).decode()

    def start(self) -> None:
        self._log.parent.mkdir(parents=True, exist_ok=True)
        bootstrap = ("launchctl", "bootstrap", self._domain, str(self.path))
        if not (
            self._stop() and _wait_for(SETTLE_SECONDS, lambda: _output(*bootstrap) is not None)
        ):
            _run(*bootstrap)

    def _job(self) -> bytes | None:
        """What launchd says of the job, or None if it has none."""
        return _output("launchctl", "print", f"{self._domain}/{LABEL}")

    def _stop(self) -> bool:
        """Returns once the job has gone, which `bootout` does not wait for. False if none ran."""
        if (job := self._job()) is None:
            return False
        click.echo("Waiting for the running service to stop.")
        _run("launchctl", "bootout", f"{self._domain}/{LABEL}", harmless=STOPPING)
        allowed = re.search(rb"exit timeout = (\d+)", job)  # after which launchd kills it
        seconds = (int(allowed[1]) if allowed else 60) + SETTLE_SECONDS
        if not _wait_for(seconds, lambda: self._job() is None):
            raise Problem(
                f"The old service is still stopping after {seconds} s. "
                "Run this command again in a minute."
            )
        return True

    def remove(self) -> None:
        try:
            self._stop()
        finally:
            self.path.unlink()

    def running(self) -> bool:
        return b"state = running" in (self._job() or b"")

    def logs(self, lines: int, follow: bool) -> list[str]:
        return ["tail", "-n", str(lines), *(["-F"] if follow else []), str(self._log)]


def _manager(*, installed: bool = False) -> Systemd | Launchd:
    if not shutil.which("launchctl") and not shutil.which("systemctl"):
        raise Problem(
            "Neither systemd nor launchd is here. Have your supervisor run `miniclaw serve`."
        )
    manager = Launchd() if shutil.which("launchctl") else Systemd()
    if installed and not manager.path.exists():
        raise Problem("The service is not installed. `miniclaw service install` does that.")
    return manager


def _keep_shell_settings(home: Path) -> None:
    """Copy them to .env: a service cannot see this shell, and its file must hold no secret."""
    path = home / ".env"
    kept = {name.upper(): value for name, value in read_dotenv(path).items()}
    # The shell may hold other programs' keys for providers that MiniClaw does not use.
    presets = filter(None, map(preset_of, read_settings()[0].named_models))
    unused = SHARED_FIELDS - {field for preset in presets for field in preset.fields}
    new = {
        name: value
        for name, value in os.environ.items()
        if name.upper() in (*FIELDS, "SSL_CERT_FILE") and name != "MINICLAW_HOME"
        if value and value != kept.get(name.upper()) and name.lower() not in unused
    }
    if new:
        home.mkdir(0o700, parents=True, exist_ok=True)
        env_file.update(path, new)
        click.echo(f"Copied from this shell to {path}: {', '.join(sorted(new))}.")


@click.group()
def service() -> None:
    """Run MiniClaw as a user service."""


@service.command()
def install() -> None:
    """Start it now, and at each login. Run this again after an upgrade."""
    manager, settings = _manager(), load_settings()
    require_model(settings)
    is_new = not manager.path.exists()
    try:
        _keep_shell_settings(settings.home)
        write_text(manager.path, manager.text(settings.home, int(settings.shutdown_seconds) + 15))
    except OSError as error:
        raise Problem(f"Cannot write {error.filename}: {error.strerror}.") from None
    try:
        manager.start()
    except Problem:
        if is_new:
            with suppress(Problem):
                manager.remove()
        raise
    click.echo(f"Installed {manager.path}. `miniclaw service status` tells how it is doing.")


@service.command()
def status() -> None:
    """Say whether it is running. Exits with 1 if it is not."""
    if not _manager(installed=True).running():
        raise Problem("The service is not running. `miniclaw service logs` shows why.")
    click.echo("The service is running.")


@service.command()
@click.option("--lines", "-n", default=100, type=click.IntRange(0), help="How many to show.")
@click.option("--follow", "-f", is_flag=True, help="Go on showing new ones.")
def logs(lines: int, follow: bool) -> None:
    """Show its latest log lines."""
    command = _manager(installed=True).logs(lines, follow)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise Problem(f"Cannot run {command[0]}: {error.strerror}.") from None


@service.command()
def uninstall() -> None:
    """Stop it and remove it. All data stays."""
    if (manager := _manager()).path.exists():
        try:
            manager.remove()
        except Problem as problem:
            raise Problem(f"Its file is removed, but it may still be running. {problem}") from None
    click.echo(f"The service is removed. Your data stays in {home_folder()}.")
