"""One running browser, as MiniClaw sees it: a job in a sandbox, and a socket to its driver."""

import asyncio
import json
import logging
import re
import socket
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from agent_core.errors import Problem
from agent_core.features.browser.installed import Installed
from agent_core.sandbox import Job, Mount, etc
from agent_core.sandbox.job import Output, Runner, Serve, Stopped
from agent_core.sandbox.listener import ADDRESS, own_python
from agent_core.sandbox.proxy import MAX_OPEN
from agent_core.settings import Streams
from agent_core.store import Json

log = logging.getLogger(__name__)

CALL_SECONDS = 100
MAX_THREADS, SCRATCH_BYTES, MAX_REPLY_BYTES = 512, 256 * 2**20, 4 * 2**20
CODE = Path("/code")
POLICY_FOLDERS = ("/etc/chromium/policies/managed", "/etc/opt/chrome/policies/managed")
POLICIES = {
    "URLBlocklist": ["file://*"],
    "AlwaysOpenPdfExternally": True,  # it is downloaded, for read_file
    "MaxConnectionsPerProxy": MAX_OPEN * 3 // 4,  # or idle ones would hold up the rest
    # These would call Google.
    "AlternateErrorPagesEnabled": False,
    "AutofillAddressEnabled": False,
    "AutofillCreditCardEnabled": False,
    "PasswordManagerEnabled": False,
    "SafeBrowsingProtectionLevel": 0,
}


class Reply(BaseModel):
    """It is checked, since a page may have taken over the sandbox."""

    url: str
    title: str = ""
    text: str = ""
    status: int  # of the last page that loaded during the call, or 0
    error: str
    remarks: list[str]
    kept: Json  # cookies and the like, which a later browser starts from
    files: list[tuple[str, Annotated[int, Field(ge=0, le=50 * 2**20)]]] = Field(max_length=4)
    contents: list[bytes] = []


class Chromium:
    def __init__(self, streams: Streams, job: asyncio.Task[str]) -> None:
        (self._reader, self._writer), self._job = streams, job

    @property
    def ended(self) -> bool:
        return self._job.done()

    def send(self, message: Json) -> None:
        self._writer.write(json.dumps(message).encode() + b"\n")

    async def call(self, request: Json) -> Reply:
        """After an exception, this browser is of no more use."""
        try:
            async with asyncio.timeout(CALL_SECONDS):
                self.send(request)
                reply = Reply.model_validate_json(await self._reader.readuntil())
                reply.contents = [await self._reader.readexactly(size) for _, size in reply.files]
                return reply
        except TimeoutError:
            why = f"The page did not respond within {CALL_SECONDS} s."
        except (EOFError, OSError, RuntimeError, ValueError, asyncio.LimitOverrunError):
            await asyncio.wait([self._job], timeout=2)
            why = self._job.result() if self.ended and not self._job.cancelled() else ""
        raise Problem(f"The browser was closed. {why}".strip())


@asynccontextmanager
async def started(
    runner: Runner, found: Installed, home: Path, memory_mb: int, proxy: Serve | None, kept: Json
) -> AsyncIterator[Chromium]:
    """Its sandbox holds programs only: no workspace, and nothing of another browser."""
    assert found.chromium and __package__
    ours, theirs = socket.socketpair()
    with ours, theirs, tempfile.TemporaryDirectory() as scratch:
        policies, (python, binds) = Path(scratch).resolve(), own_python()
        # Chromium does not read the system's authorities, such as that of a company's proxy.
        blocks = re.findall(r"E-----([^-]+)-----END", etc.certificates().decode())
        trusted = {"CACertificates": ["".join(block.split()) for block in blocks]}
        (policies / "miniclaw.json").write_text(json.dumps(POLICIES | trusted))
        arguments = [str(theirs.fileno()), str(found.chromium), ADDRESS]
        job = Job(
            [str(python), "-Sm", f"{__package__}.driver", *arguments],
            Path(__file__).resolve().parent,
            writable=False,
            inside=CODE.joinpath(*__package__.split(".")),
            masked=[home],
            binds=[
                *binds,
                Mount(found.chromium.parent, found.chromium.parent),
                *(Mount(folder, CODE / name) for name, folder in found.libraries.items()),
                *(Mount(policies, Path(folder)) for folder in POLICY_FOLDERS),
            ],
            env={"HOME": "/tmp", "PYTHONPATH": str(CODE), "PYTHONSAFEPATH": "1"},
            memory_mb=memory_mb,
            proxy=proxy,
            fds=[theirs.fileno()],
            threads=MAX_THREADS,
            scratch_bytes=SCRATCH_BYTES,
            reserves_memory=True,
        )
        reader, writer = await asyncio.open_connection(sock=ours, limit=MAX_REPLY_BYTES)
        running = asyncio.create_task(_run(runner, job))
        running.add_done_callback(lambda _: writer.transport.abort())
        try:
            (browser := Chromium((reader, writer), running)).send(kept)
            yield browser
        finally:
            running.cancel()
            await asyncio.wait([running])


async def _run(runner: Runner, job: Job) -> str:
    """Why it ended."""
    output = Output()
    try:
        await runner.execute(job, output)
    except (Stopped, Problem, OSError) as why:
        return str(why)
    # Only the kind of error: its words can quote a page.
    kinds = re.findall(r"(?m)^[\w.]{0,60}Error\b", str(output))
    log.warning("A browser crashed. %s", "".join(kinds[-1:]))
    return f"It crashed. {str(output).strip()[-300:]}".strip()
