"""Runs a program on this machine, and kills all that it started."""

import asyncio
import os
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from agent_core.errors import Problem
from agent_core.sandbox.job import Job, Output, Runner

_waiters = ThreadPoolExecutor(1024, "command")  # threads start only as they are needed


async def spawn(
    argv: Sequence[str],
    output: Output,
    env: Mapping[str, str],
    *,
    cwd: Path | None = None,
    fds: Sequence[int] = (),
    stdin: IO[bytes] | None = None,
    stdout: IO[bytes] | None = None,
    check: Callable[[int], None] = lambda pid: None,
) -> int:
    """`check` is called ten times a second, in a thread, and may raise Stopped. With `stdout`, only
    the errors go to `output`.

    This uses Popen because uvloop's subprocesses inherit open descriptors, and asyncio's wait for
    whatever still holds the pipe.
    """
    loop = asyncio.get_running_loop()
    try:
        child = subprocess.Popen(
            argv,
            stdin=stdin or subprocess.DEVNULL,
            stdout=stdout or subprocess.PIPE,
            stderr=subprocess.PIPE if stdout else subprocess.STDOUT,
            cwd=cwd,
            env=env,
            pass_fds=fds,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise Problem(f"It could not start: {getattr(error, 'strerror', error)}.") from None
    stream = child.stdout or child.stderr
    assert stream
    pipe = stream.fileno()
    os.set_blocking(pipe, False)

    def read() -> None:
        with suppress(BlockingIOError):
            if data := os.read(pipe, 2**20):
                output.add(data)
            else:
                loop.remove_reader(pipe)

    loop.add_reader(pipe, read)
    exited = loop.run_in_executor(_waiters, child.wait)
    try:
        while not (await asyncio.wait([exited], timeout=0.1))[0]:
            await loop.run_in_executor(_waiters, check, child.pid)
        return status if (status := exited.result()) >= 0 else 128 - status
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        read()
        loop.remove_reader(pipe)
        stream.close()
        await exited


def fault_of(argv: Sequence[str], env: Mapping[str, str], fds: Sequence[int] = ()) -> str:
    """Why a test command fails, or ""."""
    try:
        done = subprocess.run(
            argv, input="", capture_output=True, text=True, timeout=10, env=env, pass_fds=fds
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.strip() or "it failed") if done.returncode else ""


class Unconfined(Runner):
    """No sandbox. Only the environment, the time and the output are limited."""

    in_place = True

    async def execute(self, job: Job, output: Output) -> int:
        path = ":".join([*map(str, job.path), os.environ.get("PATH", os.defpath)])
        own = {"HOME": str(job.folder), "PATH": path}
        return await spawn(job.limited(), output, job.environment | own, cwd=job.folder)
