"""A pool of warm containers, through the Engine's API.

A container's folders are fixed when it is made, and it runs only jobs with the very same ones, so
it never passes from one person to another.
"""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import aiohttp

from agent_core.errors import Problem
from agent_core.sandbox.job import MAX_PROCESSES, SCRATCH_BYTES, Job, Output, Runner
from agent_core.sandbox.settings import SandboxSettings
from agent_core.store import Json
from agent_core.util import paths

LIFE_SECONDS = 3600  # then a container exits by itself, so that our crash leaks none
WAIT = ["bash", "-c", f"while ((SECONDS < {LIFE_SECONDS})); do sleep 60; done"]
KILL_ALL = ["bash", "-c", "kill -9 -1; true"]  # all but process 1


@dataclass(slots=True)
class Container:
    id: str
    key: object  # its config and inodes: only a job with the same key may reuse it
    made: float
    used: float = 0  # when its last job ended


class Docker(Runner):
    name, mounts_by_path, has_image = "Docker", True, True

    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._idle: list[Container] = []  # the longest idle first
        self._busy = 0
        try:
            with socket.socket(socket.AF_UNIX) as probe:
                probe.settimeout(2)
                probe.connect(str(settings.docker_socket))
        except OSError as error:
            raise Problem(
                f"Docker does not answer at {settings.docker_socket} ({error.strerror}). Start it, "
                "or set MINICLAW_DOCKER_SOCKET."
            ) from None

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, body: Json | None = None, **query: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        connector = aiohttp.UnixConnector(str(self._settings.docker_socket))
        timeout = aiohttp.ClientTimeout(10 if method == "DELETE" else None)
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
                session.request(method, f"http://docker{path}", json=body, params=query) as reply,
            ):
                if reply.status >= 400:
                    raise Problem(f"Docker refused: {(await reply.text())[:300]}")
                yield reply
        except (aiohttp.ClientError, TimeoutError) as error:
            raise Problem(f"Docker does not answer ({type(error).__name__}).") from None

    async def _call(self, method: str, path: str, body: Json | None = None, **query: str) -> Any:
        async with self._open(method, path, body, **query) as reply:
            return await reply.json(content_type=None)

    async def _remove(self, container: Container) -> None:
        with suppress(Problem):
            await self._call("DELETE", f"/containers/{container.id}", force="true")

    async def _exec(self, container: Container, details: Json, output: Output) -> int:
        attached = details | {"AttachStdout": True, "AttachStderr": True}
        name = (await self._call("POST", f"/containers/{container.id}/exec", attached))["Id"]
        async with self._open("POST", f"/exec/{name}/start", {"Detach": False}) as reply:
            with suppress(asyncio.IncompleteReadError):
                while header := await reply.content.readexactly(8):
                    output.add(await reply.content.readexactly(int.from_bytes(header[4:])))
        while (state := await self._call("GET", f"/exec/{name}/json"))["Running"]:
            await asyncio.sleep(0.05)
        return int(state["ExitCode"])

    async def _take(self, job: Job) -> Container:
        config, inodes = _config(job, self._settings.docker_image), []
        for mount in job.mounts():
            with paths.folder(mount.source) as fd:
                inodes.append(os.fstat(fd).st_ino)  # so a recreated folder gets a new container
        inodes += [path.stat().st_ino for path in job.masked if path.exists()]
        key, now, seconds = (config, inodes), time.monotonic(), self._settings.command_seconds
        for container in self._idle:
            if container.key == key and now - container.made + seconds < LIFE_SECONDS:
                self._idle.remove(container)
                with suppress(Problem):
                    state = await self._call("GET", f"/containers/{container.id}/json")
                    if state["State"]["Running"]:
                        return container
                break
        while self._idle and len(self._idle) + self._busy > self._settings.max_commands:
            await self._remove(self._idle.pop(0))
        try:
            made = await self._call("POST", "/containers/create", config)
        except Problem as problem:
            pull = f"If the image is missing, run `docker pull {config['Image']}`."
            raise Problem(f"{problem} {pull}") from None
        return Container(made["Id"], key, now)

    async def execute(self, job: Job, output: Output) -> int:
        env = [f"{name}={value}" for name, value in job.environment.items()]
        details = {"Cmd": job.limited(), "Env": env, "WorkingDir": str(job.cwd)}
        container = None
        self._busy += 1
        try:
            container = await self._take(job)
            if not container.used:
                await self._call("POST", f"/containers/{container.id}/start")
            status = await self._exec(container, details, output)
            with suppress(Problem):
                if await self._exec(container, {"Cmd": KILL_ALL}, Output()) == 0:
                    container.used = time.monotonic()
                    self._idle.append(container)
                    container = None
            return status
        finally:
            if container:
                await self._remove(container)
            self._busy -= 1

    async def upkeep(self) -> None:
        seconds = self._settings.docker_idle_seconds
        try:
            while True:
                await asyncio.sleep(seconds / 4)
                while self._idle and time.monotonic() - self._idle[0].used > seconds:
                    await self._remove(self._idle.pop(0))
        finally:
            await asyncio.gather(*map(self._remove, self._idle))


def _config(job: Job, image: str) -> Json:
    binds = [(str(m.source), m.inside, not m.writable) for m in job.mounts()]
    binds += [(str(job.empty), inside, True) for inside, is_folder in job.masks() if not is_folder]
    empty = {str(inside): "ro" for inside, is_folder in job.masks() if is_folder}
    return {
        "Image": image,
        "Entrypoint": WAIT,
        "User": f"{os.getuid()}:{os.getgid()}",
        "Labels": {"miniclaw": "sandbox"},
        "HostConfig": {
            "AutoRemove": True,
            "NetworkMode": "none",
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": ["no-new-privileges"],
            "Memory": job.memory_mb * 2**20,
            "MemorySwap": job.memory_mb * 2**20,
            "NanoCpus": 500_000_000,
            "PidsLimit": MAX_PROCESSES,
            "Tmpfs": {"/tmp": f"exec,size={SCRATCH_BYTES}", **empty},
            "Mounts": [
                {"Type": "bind", "Source": source, "Target": str(inside), "ReadOnly": read_only}
                for source, inside, read_only in binds
            ],
        },
    }
