"""Reads an export twice: once to check all of it, and once to put it in place."""

import os
import secrets
import shutil
import stat
import tarfile
import time
from contextlib import aclosing, suppress
from pathlib import Path
from typing import IO, Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from pydantic_core import from_json

from agent_core.entries import BACKGROUND
from agent_core.errors import Problem
from agent_core.features.memory.folder import INDEXES
from agent_core.features.memory.persona import TEMPLATES
from agent_core.store import Json, Store, ops
from agent_core.store.base import IMPORTING, PAGE, restore
from agent_core.util import paths
from agent_core.util.files import MAX_BYTES, read_text, write_text
from agent_core.util.markdown_lines import without_comments
from gateway import migrations
from gateway.config import env_file
from gateway.config.settings import Settings
from gateway.operate import archive, scrub
from gateway.operate.archive import REPLACED, Progress, Tally, is_local_only
from gateway.operate.stores import opened
from gateway.worker.presence import Presence

Name = Annotated[str, Field(strict=True, pattern=r"^[^\x00]*$")]
Seconds = Annotated[float, Field(strict=True, ge=0, allow_inf_nan=False)]


class Document(BaseModel):
    space: Name
    key: Name
    value: Any
    ttl: Seconds


class Lane(BaseModel):
    lane: Name
    route: Name
    entries: list[Json]
    checkpoint: Json | None


class Timer(BaseModel):
    timer: Name
    due: Seconds
    lane: Name
    route: Name
    entry: Json


Record = Annotated[Document | Lane | Timer, Field(union_mode="left_to_right")]


def is_uncustomised(path: Path) -> bool:
    """Whether a file in the home folder is absent, blank or still its template."""
    with suppress(Problem):
        text = read_text(path)
        blank = path.suffix == ".md" and not without_comments(text).strip()
        return not path.is_symlink() and (blank or text in ("", TEMPLATES.get(path.name)))
    return False


async def import_(settings: Settings, source: Path, progress: Progress, *, force: bool) -> Tally:
    home = settings.home.resolve()
    with source.open("rb") as file:
        try:
            tally, clashes = _survey(file, home, progress)
        except Problem as problem:
            raise Problem(f"Nothing was imported from {source}. {problem}") from None
        home.mkdir(0o700, parents=True, exist_ok=True)
        if tally.size > shutil.disk_usage(home).free:
            raise Problem(f"There is no room for {tally} in {home}. Free some, and try again.")
        async with opened(settings) as store:
            presence = Presence(store, "import")
            await presence.join()
            try:
                await _refuse_if_running(presence)
                if not await store.space(IMPORTING).count() and await _in_use(store):
                    clashes.insert(0, "the data in the store")
                if clashes and not force:
                    raise Problem(
                        f"Nothing was imported, because it would replace {', '.join(clashes)}. "
                        "Add --force to do that (`miniclaw export` first keeps a copy), or "
                        "import into another MINICLAW_HOME or REDIS_URL."
                    )
                await _lock_out(store, presence)
                await _empty(store)
                await _apply(file, settings, store, presence, progress)
                await store.commit(ops.drop(IMPORTING))
            finally:
                if not store.fault:
                    await store.leave(presence.worker)
    return tally


async def _refuse_if_running(presence: Presence) -> None:
    await presence.renew([])
    if others := [worker for worker in presence.workers if worker != presence.worker]:
        role, _, pid, *_ = others[0].split(":")
        raise Problem(
            f"Nothing was imported, because MiniClaw is running on this store ({role}, process "
            f"{pid}). Stop it, and import again."
        )


async def _lock_out(store: Store, presence: Presence) -> None:
    """Keep gateways from starting, then check that none started in the meantime."""
    await store.commit(ops.put(IMPORTING, presence.worker, time.time()))
    try:
        await _refuse_if_running(presence)
    except Problem:
        await store.commit(ops.delete(IMPORTING, presence.worker))
        raise


async def _in_use(store: Store) -> bool:
    """Whether it holds data. Expiring documents, background jobs and the indexes of folders come
    from just starting."""
    async with aclosing(store.dump()) as records:  # type: ignore[type-var]
        async for record in records:
            if record.get("space", "").partition("/")[0] == INDEXES:
                continue
            if record.get("ttl") == 0 or ("entries" in record and record["route"] != BACKGROUND):
                return True
    return False


async def _empty(store: Store) -> None:
    steps = [ops.drop(name) async for name in store.spaces() if name != IMPORTING]
    async for record in store.queued():
        if "timer" in record:
            steps.append(ops.cancel_timer(record["timer"]))
        else:
            steps.append(ops.finish(record["lane"], len(record["entries"])))
    for start in range(0, len(steps), PAGE):
        await store.commit(*steps[start : start + PAGE])


def _read_all(member: tarfile.TarInfo, content: IO[bytes], limit: int) -> bytes:
    if member.size > limit:
        raise archive.Damaged(f"{member.name[:200]!r} is larger than {limit >> 20} MB")
    return b"".join(archive.chunks(content))


def _survey(file: IO[bytes], home: Path, progress: Progress) -> tuple[Tally, list[str]]:
    """What the export holds, and the first few files that it would replace."""
    tally, clashes, size = Tally(), list[str](), os.fstat(file.fileno()).st_size
    shape: TypeAdapter[Any] = TypeAdapter(Record)
    for member, content in archive.read(file):
        tally.size += member.size
        name = member.name.removeprefix(archive.HOME)
        if member.name == archive.HEADER:
            continue
        if member.name.startswith(archive.RECORDS):
            for line in _read_all(member, content, archive.MAX_READ_BYTES).splitlines():
                try:
                    shape.validate_json(line)
                except ValidationError:
                    raise archive.Damaged("one of its records is unreadable") from None
                tally.records += 1
        elif is_local_only(name.partition("/")[0]):
            raise archive.Damaged(f"no export holds {name[:200]!r}")
        else:
            tally.files += member.isreg()
            if _clashes(home, name, member, content) and len(clashes) <= 5:
                clashes.append(repr(name) if len(clashes) < 5 else "more files")
        progress(f"Checking: {file.tell() / size:.0%}")
    return tally, clashes


def _settings_text(member: tarfile.TarInfo, content: IO[bytes]) -> str:
    if not member.isreg():
        raise archive.Damaged(f"{member.name!r} is not a file")
    return _read_all(member, content, 4 * MAX_BYTES).decode(errors="replace")


def _is_copy_of(path: Path, text: str) -> bool:
    """Whether `text` is an export of this settings file, which then stays, with its secrets."""
    with suppress(Problem):
        return any(scrub.scrubbed(path, keep_secrets=keep)[0] == text for keep in (False, True))
    return False


def _clashes(home: Path, name: str, member: tarfile.TarInfo, content: IO[bytes]) -> bool:
    path = home / name
    if name in scrub.SETTINGS_FILES:
        text = _settings_text(member, content)
        if name != scrub.ENV:
            return not (is_uncustomised(path) or _is_copy_of(path, text))
        own = {key.upper(): value for key, value in env_file.values_in(read_text(path)).items()}
        return any(own.get(k.upper(), v) != v for k, v in env_file.values_in(text).items())
    try:
        with paths.folder(path.parent) as parent:
            found = os.lstat(path.name, dir_fd=parent)
    except OSError:  # it is absent, or a parent is no folder and is reported instead
        return False
    if member.isdir():
        return not stat.S_ISDIR(found.st_mode)
    if member.issym():  # one directly in workspaces/ is the volume's id, and may differ
        mark = path.parent.name == "workspaces" and name.count("/") == 1
        return not (path.is_symlink() and (mark or os.readlink(path) == member.linkname))
    if not stat.S_ISREG(found.st_mode):
        return True
    if found.st_size == member.size:
        with suppress(PermissionError), path.open("rb") as own_file:
            if all(own_file.read(len(chunk)) == chunk for chunk in archive.chunks(content)):
                return False
    return "/" in name or not is_uncustomised(path)


async def _apply(
    file: IO[bytes], settings: Settings, store: Store, presence: Presence, progress: Progress
) -> None:
    home, size, renewed = settings.home.resolve(), os.fstat(file.fileno()).st_size, 0.0
    backups = home / REPLACED / f"{time.strftime('%Y-%m-%d')}-{secrets.token_hex(2)}"
    for member, content in archive.read(file):
        name = member.name.removeprefix(archive.HOME)
        if member.name == archive.HEADER:
            await store.commit(*migrations.begin(from_json(content.read())["format"]))
        elif member.name.startswith(archive.RECORDS):
            records = map(from_json, content.read().splitlines())
            await store.commit(*(step for record in records for step in restore(record)))
        elif name in scrub.SETTINGS_FILES:
            _put_settings(settings, home / name, _settings_text(member, content), backups)
        else:
            _put(home / name, member, content, backups)
        if time.monotonic() - renewed > 1:
            await presence.renew([])
            renewed = time.monotonic()
        progress(f"Importing: {file.tell() / size:.0%}")


def _keep_copy(path: Path, backups: Path) -> None:
    if not is_uncustomised(path):
        backups.parent.mkdir(0o700, exist_ok=True)
        backups.mkdir(exist_ok=True)
        shutil.copy2(path, backups)


def _put_settings(settings: Settings, path: Path, text: str, backups: Path) -> None:
    if _is_copy_of(path, text):
        return
    if path.name == scrub.TOML and settings.redis_url and not os.environ.get("REDIS_URL"):
        env_file.update(path.with_name(scrub.ENV), {"REDIS_URL": settings.redis_url})
    own = read_text(path) if path.name == scrub.ENV else ""
    if own:  # it keeps the names that the export lacks, such as this machine's keys
        text = env_file.changed(own, env_file.values_in(text))
    if not own or not env_file.values_in(own).items() <= env_file.values_in(text).items():
        _keep_copy(path, backups)
    write_text(path, text)


def _put(path: Path, member: tarfile.TarInfo, content: IO[bytes], backups: Path) -> None:
    """Write one member atomically, so that an interrupted import leaves no partial file."""
    draft = ".partial-import"
    with paths.folder(path.parent) as parent:
        is_folder = os.path.isdir(path) and not os.path.islink(path)
        if member.isdir():
            if not is_folder:
                with suppress(FileNotFoundError):
                    os.unlink(path.name, dir_fd=parent)
                os.mkdir(path.name, member.mode & 0o777 | 0o700, dir_fd=parent)
            return
        if is_folder:
            paths.remove([path], backups / secrets.token_hex(4))
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=parent)
        if member.issym():
            os.symlink(member.linkname, draft, dir_fd=parent)
        else:
            fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent)
            with open(fd, "wb") as file:
                shutil.copyfileobj(content, file)
                file.flush()
                os.fchmod(fd, member.mode & 0o777)
                with suppress(OverflowError, ValueError):
                    os.utime(fd, (member.mtime, member.mtime))
        os.replace(draft, path.name, src_dir_fd=parent, dst_dir_fd=parent)
