"""One message a line, and plain replies on stdout."""

import asyncio
import os
import sys
import threading
from concurrent.futures import CancelledError
from contextlib import suppress

from channels.base import Capabilities, ChannelError, Part
from channels.terminal.adapter import MAX_BYTES, ONE_PART, QUIT, Host, Terminal


class Piped(Terminal):
    capabilities = Capabilities(
        ONE_PART, buttons=True, edits=True, keeps_posts=False, max_upload=MAX_BYTES
    )

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._lines: asyncio.Queue[str] = asyncio.Queue(1)  # "" is the end of the input
        self._asked, self._writing = asyncio.Event(), asyncio.Lock()
        self._closed: OSError | None = None  # why replies can no longer be written

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        """In a thread, since stdin may be a file, which an event loop cannot wait on."""

        def put(line: str) -> None:
            asyncio.run_coroutine_threadsafe(self._lines.put(line), loop).result()

        most = self.host.longest + 1  # enough to be refused as too long
        with suppress(RuntimeError, CancelledError):  # the chat ended first
            with (
                suppress(OSError),
                open(0, encoding="utf-8-sig", errors="replace", closefd=False) as stdin,
            ):
                while line := (rest := stdin.readline(most)):
                    while rest and not rest.endswith("\n"):
                        rest = stdin.readline(most)
                    if line.strip():
                        put(line.removesuffix("\n"))
            put("")

    async def converse(self) -> None:
        loop = asyncio.get_running_loop()
        threading.Thread(target=self._read, args=[loop], daemon=True).start()
        self._next = asyncio.create_task(self._lines.get())
        await self._wait(everything=False)  # for a turn that an earlier run left unfinished
        while not self._closed and (line := await self._next) and line.strip().lower() not in QUIT:
            self._next = asyncio.create_task(self._lines.get())
            if self.is_choice(line):  # to a job that asked between two messages
                await self.choose(line)
                continue
            while self.questions:
                await self.choose("no")
            await self.say(line)
            await self._wait(everything=False)
        await self._wait(everything=True)
        if self._closed and not isinstance(self._closed, BrokenPipeError):
            raise ChannelError(f"Cannot write the replies: {self._closed.strerror}.")

    async def _wait(self, *, everything: bool) -> None:
        approving = asyncio.create_task(self._approve())
        try:
            await self.host.answered(everything=everything)
        finally:
            approving.cancel()

    async def _approve(self) -> None:
        """An approval is denied unless the next line answers it."""
        while True:
            self._asked.clear()
            while self.questions:
                line = await asyncio.shield(self._next)
                if self.is_choice(line):
                    self._next = asyncio.create_task(self._lines.get())
                    await self.choose(line)
                else:
                    await self.choose("no")
            await self._asked.wait()

    async def show(self, part: Part) -> None:
        async with self._writing:  # in a thread, so that a slow reader cannot cost the lease
            await asyncio.to_thread(self._write, self.host.clean(part.plain))
        if part.buttons:
            self.tell("The next line answers: yes, always or no.")
            self._asked.set()
        if part.question:  # a script's next line was not written as an answer to it
            await self.say("decline")

    def _write(self, text: str) -> None:
        try:
            sys.stdout.buffer.write(f"{text}\n".encode())
            sys.stdout.buffer.flush()
        except OSError as error:
            self._closed = error
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains as it exits

    def tell(self, note: str) -> None:
        with suppress(OSError):
            os.write(2, f"{self.host.clean(note)}\n".encode())
