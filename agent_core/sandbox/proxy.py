"""The HTTP proxy through which a sandbox reaches the network. Each job has one, with its rule."""

import asyncio
import logging
import re
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

from agent_core.settings import Streams
from agent_core.util.hosts import read_host

log = logging.getLogger(__name__)

MAX_OPEN = 64  # connections at once; more wait
MAX_CONNECTIONS = 2000  # in all, which also bounds the audit log
HEAD_SECONDS = 30
_HOP_HEADERS = re.compile(rb"(?im)^(?:connection|keep-alive|proxy-[\w-]+|host):.*\n")


class Denied(Exception):
    """The client is answered with this status and these words."""

    def __init__(self, why: str, status: int = 403) -> None:
        super().__init__(why)
        self.status = status


@dataclass(slots=True)
class Connection:
    """One request from the sandbox, and what came of it."""

    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    count: Callable[[int], None]  # raises Denied once the job has moved too many bytes
    method: str = ""
    host: str = ""
    port: int = 0
    path: str = ""
    headers: bytes = b""
    outcome: str = "ok"
    sent: int = 0
    received: int = 0

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def answer(self, status: int, *headers: str) -> None:
        """Begin an answer of our own. It ends with the connection."""
        lines = [f"HTTP/1.1 {status} {HTTPStatus(status).phrase}", *headers, "Connection: close"]
        self.writer.write("\r\n".join([*lines, "", ""]).encode())

    async def write(self, data: bytes) -> None:
        self.count(len(data))
        self.received += len(data)
        self.writer.write(data)
        await self.writer.drain()

    async def relay(self, far: Streams) -> None:
        """Join the client to a server until that has finished, and close the server's end."""
        reader, writer = far

        async def send(data: bytes) -> None:
            self.count(len(data))
            self.sent += len(data)
            writer.write(data)
            await writer.drain()

        async def upload() -> None:
            try:
                while data := await self.reader.read(2**16):
                    await send(data)
                writer.write_eof()
            except (OSError, Denied, NotImplementedError):  # the last: TLS to a proxy
                writer.transport.abort()

        uploading = None
        try:
            if self.method == "CONNECT":
                self.writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:  # one request a connection, since the next could be meant for another host
                host = self.authority.removesuffix(":80")
                start = f"{self.method} {self.path} HTTP/1.1\r\nHost: {host}\r\n"
                await send(start.encode("latin-1") + _closing(self.headers))
            uploading = asyncio.create_task(upload())
            if self.method != "CONNECT":
                while re.match(rb"\S+ 1", head := await reader.readuntil(b"\r\n\r\n")):
                    await self.write(head)  # such as 100 Continue
                await self.write(_closing(head))
            while data := await reader.read(2**16):
                await self.write(data)
        finally:
            if uploading:
                uploading.cancel()
            writer.transport.abort()


def _closing(head: bytes) -> bytes:
    return _HOP_HEADERS.sub(b"", head)[:-2] + b"Connection: close\r\n\r\n"


class Proxy:
    """`rule` raises Denied, or serves a connection. `record` is told of each when it has ended."""

    def __init__(
        self,
        rule: Callable[[Connection], Awaitable[None]],
        record: Callable[[Connection], None],
        megabytes: int,
    ) -> None:
        self._rule, self._record, self._megabytes = rule, record, megabytes
        self._bytes = 0
        self.env: dict[str, str] = {}  # what the job's programs must be told in order to use it
        #: Why connections failed, each reason once. Few programs show a proxy's answer.
        self.faults: dict[str, None] = {}
        self.spent = False  # it has reached a limit, and serves no more

    async def serve(self, listener: socket.socket) -> None:
        """Until it is cancelled, which ends every connection."""
        loop, slots = asyncio.get_running_loop(), asyncio.Semaphore(MAX_OPEN)
        listener.setblocking(False)
        async with asyncio.TaskGroup() as group:
            for _ in range(MAX_CONNECTIONS):
                await slots.acquire()
                client, _ = await loop.sock_accept(listener)
                group.create_task(self._handle(client)).add_done_callback(lambda _: slots.release())
            self.faults[f"The network allows {MAX_CONNECTIONS:,} connections at a go."] = None
            self.spent = True
            listener.close()

    def _count(self, size: int) -> None:
        self._bytes += size
        if self._bytes > self._megabytes * 2**20:
            self.faults[why := f"The network allows {self._megabytes} MB at a go."] = None
            self.spent = True
            raise Denied(why)

    async def _handle(self, client: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        writer.transport.set_write_buffer_limits(0)  # so that all is sent when `drain` returns
        one = Connection(reader, writer, self._count)
        try:
            await _read_request(one)
            self._count(0)
            await self._rule(one)
        except Denied as why:
            one.outcome = "refused" if why.status == 403 else "failed"
            if why.status != 404:
                self.faults[str(why)] = None
            if not (one.sent or one.received):
                one.answer(why.status, "Content-Type: text/plain; charset=utf-8")
                writer.write(f"{why}\n".encode())
        except (OSError, EOFError, asyncio.LimitOverrunError):  # one end hung up, or spoke no HTTP
            one.outcome = "failed"
        except Exception:
            one.outcome = "failed"
            log.exception("A sandbox's connection failed")
        finally:
            writer.transport.abort()
            if one.host:
                self._record(one)


async def _read_request(one: Connection) -> None:
    async with asyncio.timeout(HEAD_SECONDS):
        line, _, one.headers = (await one.reader.readuntil(b"\r\n\r\n")).partition(b"\r\n")
    with suppress(ValueError):
        if words := re.fullmatch(r"([A-Z]{1,20}) (\S+) HTTP/1\.[01]", line.decode("latin-1")):
            url = urlsplit(f"http://{words[2]}" if words[1] == "CONNECT" else words[2])
            name, port = url.hostname or "", url.port or 80
            host = read_host(f"[{name}]" if ":" in name else name)
            if url.scheme == "http" and host and "*" not in host:
                one.method, one.host, one.port = words[1], host.strip("[]"), port
                one.path = (url.path or "/") + f"?{url.query}" * bool(url.query)
                return
    raise Denied("The proxy takes CONNECT, or a full http:// address.", 400)
