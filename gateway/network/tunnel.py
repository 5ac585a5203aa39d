"""Has a proxy open a connection: with CONNECT, or by SOCKS."""

import asyncio
import os
import re
import ssl
from functools import cache

from agent_core.settings import Streams
from gateway.network.proxies import Proxy, authority

SECONDS = 15


class NoTunnel(Exception):
    """`status` is an HTTP proxy's answer, if it gave one."""

    def __init__(self, proxy: Proxy, what: str, status: int = 0) -> None:
        super().__init__(f"The proxy in {proxy.variable} {what}")
        self.status = status


async def open_tunnel(proxy: Proxy, host: str, port: int, seconds: float = SECONDS) -> Streams:
    try:
        async with asyncio.timeout(seconds):
            return await (_socks if proxy.socks else _connect)(proxy, host, port)
    except TimeoutError:
        raise NoTunnel(proxy, f"made no connection in {seconds:g} s") from None
    except OSError as error:
        raise _unreachable(proxy, error) from None


async def dial(proxy: Proxy) -> Streams:
    """Connect to the proxy itself."""
    tls = _tls() if proxy.scheme == "https" else None
    try:
        return await asyncio.open_connection(proxy.host, proxy.port, ssl=tls)
    except OSError as error:
        raise _unreachable(proxy, error) from None


@cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _unreachable(proxy: Proxy, error: OSError) -> NoTunnel:
    """The error's own words would hold the proxy's address."""
    if isinstance(error, ssl.SSLError):
        return NoTunnel(proxy, "has no valid TLS, though its address starts with https://")
    why = os.strerror(number) if (number := error.errno or 0) > 0 else "no such host, or no answer"
    return NoTunnel(proxy, f"cannot be reached ({why})")


async def _connect(proxy: Proxy, host: str, port: int) -> Streams:
    """python-socks can do this too, but misreads an answer that arrives in two pieces."""
    target = authority(host, port)
    login = f"Proxy-Authorization: Basic {proxy.basic}\r\n" if proxy.user else ""
    reader, writer = await dial(proxy)
    try:
        writer.write(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n".encode())
        try:
            head = await reader.readuntil(b"\r\n\r\n")
        except (asyncio.IncompleteReadError, asyncio.LimitOverrunError, ConnectionError):
            head = b""
        if not (answer := re.match(rb"HTTP/1\.\d (\d{3})", head)):
            raise NoTunnel(proxy, "does not answer as an HTTP proxy does")
        if (status := int(answer[1])) in (401, 407):
            raise NoTunnel(proxy, f"wants another user or password ({status})", status)
        if status // 100 != 2:
            raise NoTunnel(proxy, f"made no connection to port {port} ({status})", status)
    except BaseException:
        writer.close()
        raise
    return reader, writer


async def _socks(proxy: Proxy, host: str, port: int) -> Streams:
    from python_socks import ProxyError, ProxyType
    from python_socks.async_.asyncio.v2 import Proxy as Socks

    kind = ProxyType.SOCKS4 if proxy.scheme.startswith("socks4") else ProxyType.SOCKS5
    # Where a proxy is needed, local DNS is often blocked too. Only SOCKS4 cannot carry a name.
    by_name = proxy.scheme != "socks4"
    socks = Socks(kind, proxy.host, proxy.port, proxy.user, proxy.password, by_name)
    try:
        stream = await socks.connect(host, port)
        return stream.reader, stream.writer
    except (ProxyError, ValueError) as error:
        raise NoTunnel(proxy, f"made no SOCKS connection ({error})") from None
