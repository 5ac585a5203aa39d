"""What `miniclaw doctor` and `setup` check. No check changes anything or calls a model."""

import asyncio
import errno
import os
import shlex
import socket
import sqlite3
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path

from agent_core.errors import Problem
from agent_core.features.memory.folder import readable
from agent_core.store import DATABASE, Store
from agent_core.store.base import IMPORTING
from agent_core.store.sqlite import CHECK_BELOW, check_file
from channels.base import Finding
from channels.registry import PLATFORMS
from gateway.config.settings import TOKEN_FILE, Settings
from gateway.identity.people import People, is_local
from gateway.operate import scrub
from gateway.operate.stores import UNFINISHED, opened

SECONDS = 20
Findings = list[Finding]


def fault(problem: object, fix: str = "") -> Finding:
    """A Problem's last sentence is its fix. The cause may quote several of a library's."""
    cause, _, last = str(problem).rpartition(". ")
    if fix or not cause:
        return Finding("fault", str(problem), fix)
    return Finding("fault", f"{cause}.", last)


async def limited(
    name: str, check: Awaitable[Findings], fix: str, seconds: int = SECONDS
) -> Findings:
    """The check's findings, or one that says why there are none."""
    try:
        async with asyncio.timeout(seconds):
            return await check
    except Problem as problem:
        return [fault(problem)]
    except TimeoutError:
        return [fault(f"{name} gave no answer in {seconds} s.", fix)]
    except Exception as error:
        return [fault(f"{name} could not be checked ({type(error).__name__}: {error}).", fix)]


async def store(settings: Settings) -> Findings:
    """The store, and whether it knows an owner."""
    path = settings.home / DATABASE
    if not settings.redis_url:
        if not path.exists():
            return [Finding("ok", "Store: SQLite, made at the first start"), *_owners(settings, [])]
        try:
            await asyncio.to_thread(check_file, path, thorough=path.stat().st_size < CHECK_BELOW)
        except sqlite3.OperationalError as error:
            return [fault(f"Cannot open {path}: {error}.", "Run MiniClaw as that file's owner.")]
    async with opened(settings) as kept:
        if await kept.space(IMPORTING).count():
            return [fault(UNFINISHED)]
        everyone = await People(kept, settings).everyone()
        owners = [name for name, _, who in everyone if who.role == "owner" and not is_local(name)]
        if settings.redis_url:
            findings = await _redis(kept)
        else:
            findings = [Finding("ok", f"Store: SQLite, {path.stat().st_size / 1e6:,.1f} MB, sound")]
    return [*findings, *_owners(settings, owners)]


def _owners(settings: Settings, stored: list[str]) -> Findings:
    if owners := sorted({*settings.owners, *stored}):
        return [Finding("ok", f"Owners: {', '.join(owners[:5])}{', …' if owners[5:] else ''}")]
    if any(platform.is_configured(settings) for platform in PLATFORMS.values()):
        fix = "Run `miniclaw setup`, or write to the bot and run `miniclaw pair CODE --owner`."
        return [fault("No chat account is an owner.", fix)]
    return []


async def _redis(kept: Store) -> Findings:
    from redis.exceptions import ResponseError

    from agent_core.store.redis import RedisStore

    assert isinstance(kept, RedisStore)
    # Hosted servers often forbid CONFIG, and allow INFO.
    facts, findings = await kept.client.info(), []
    with suppress(ResponseError):
        facts["appendfsync"] = (await kept.client.config_get("appendfsync")).get("appendfsync")

    def mend(line: str) -> str:
        return f"Put `{line}` in redis.conf, and run `redis-cli config set {line}`."

    if not facts.get("aof_enabled", 1):
        text = "Redis keeps no append-only file, so a restart loses messages."
        findings.append(fault(text, mend("appendonly yes")))
    elif facts.get("aof_last_write_status", "ok") != "ok":
        findings.append(fault("Redis cannot write to its disk.", "Free some room there."))
    elif facts.get("appendfsync") in ("everysec", "no"):
        text = "A power cut can lose the last messages that Redis took."
        findings.append(Finding("note", text, mend("appendfsync always")))
    if facts.get("maxmemory") and str(facts.get("maxmemory_policy")).startswith("allkeys"):
        text = "Redis deletes data when its memory is full."
        findings.append(fault(text, mend("maxmemory-policy noeviction")))
    return findings or [Finding("ok", f"Store: Redis {facts.get('redis_version', '')}, durable")]


async def port(settings: Settings) -> Findings:
    try:
        family, *_ = (await asyncio.get_running_loop().getaddrinfo(settings.host, 0))[0]
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            return await _whoever_listens(settings)
        text = f"Cannot listen on {settings.host}:{settings.port}: {error.strerror}."
        return [fault(text, "Correct MINICLAW_HOST or MINICLAW_PORT.")]
    return [Finding("ok", f"Port {settings.port} is free for `miniclaw serve`")]


async def _whoever_listens(settings: Settings) -> Findings:
    import aiohttp

    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
    url = f"http://{f'[{host}]' if ':' in host else host}:{settings.port}/healthz"
    try:
        async with asyncio.timeout(5), aiohttp.request("GET", url, allow_redirects=False) as reply:
            health = await reply.json()
        failing = [name for name, state in health["channels"].items() if state == "failing"]
        if health["store"] != "ok":
            failing.append("the store")
    except (aiohttp.ClientError, OSError, ValueError, LookupError, TypeError, AttributeError):
        fix = f"Stop it, or set MINICLAW_PORT={settings.port % 65535 + 1}."
        return [fault(f"Another program has port {settings.port}, so the web pages are off.", fix)]
    if failing:
        fix = "Mend any other fault here, then restart `miniclaw serve`."
        return [fault(f"MiniClaw is running, but cannot use {', '.join(failing)}.", fix)]
    return [Finding("ok", f"MiniClaw is running, on port {settings.port}")]


async def documents(settings: Settings) -> Findings:
    if not (folder := settings.documents):
        return []
    if not readable(folder):
        text = f"The folder of documents, {folder}, is missing or cannot be read."
        return [fault(text, "Make it, or correct MINICLAW_DOCUMENTS.")]
    return [Finding("ok", f"Documents: {folder}")]


async def team_folder(settings: Settings) -> Findings:
    if not (folder := settings.team_folder):
        return []

    def usable() -> bool:
        place = folder if os.path.lexists(folder) else folder.parent  # where it will be made
        return readable(place) and os.access(place, os.W_OK)

    if not await asyncio.to_thread(usable):
        text = f"The team folder, {folder}, cannot be made, read or written."
        return [fault(text, "Make or mount it, or correct MINICLAW_TEAM_FOLDER.")]
    return [Finding("ok", f"Team folder: {folder}")]


def _holds_secrets(path: Path) -> bool:
    try:
        return path.name not in (scrub.TOML, scrub.MCP) or bool(scrub.scrubbed(path)[1])
    except Problem:  # which the settings or the MCP check reports
        return False


async def file_modes(settings: Settings) -> Findings:
    home, findings = settings.home, []
    if not home.exists():
        return []
    if not home.is_dir():
        return [fault(f"{home} is not a folder.", "Set MINICLAW_HOME to a folder.")]
    files = [home / name for name in (*scrub.SETTINGS_FILES, TOKEN_FILE, DATABASE)]
    if bare := [p for p in files if p.exists() and p.stat().st_mode & 0o077 and _holds_secrets(p)]:
        text = f"Other users have access to {', '.join(path.name for path in bare)}."
        findings.append(fault(text, f"chmod 600 {shlex.join(map(str, bare))}"))
    if home.stat().st_mode & 0o002:
        text = "Other users can write to the home folder."
        findings.append(fault(text, f"chmod 700 {shlex.quote(str(home))}"))
    if not os.access(home, os.W_OK):
        text = f"This user cannot write to {home}."
        findings.append(fault(text, f"sudo chown -R $USER {shlex.quote(str(home))}"))
    return findings or [Finding("ok", "File modes keep the secrets private")]
