"""The connector under every HTTP session and websocket that may leave this machine.

aiohttp knows no SOCKS, and aiohttp-socks sends a whole session to one proxy and verifies TLS
against whatever it gave the proxy. So the choice is made here, for each connection.
"""

import asyncio
import socket
from collections.abc import Callable, Iterable
from ipaddress import ip_address
from typing import Any, cast

import aiohttp
from aiohttp import ClientRequest, ClientTimeout
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from yarl import URL

from gateway.network.proxies import Proxies, Proxy, is_loopback
from gateway.network.tunnel import SECONDS, NoTunnel, open_tunnel

Guard = Callable[[str], bool]


class ProxyError(aiohttp.ClientProxyConnectionError):
    def __str__(self) -> str:
        return str(self.os_error)


def is_nearby(address: str) -> bool:
    """A private address that a guard allows is on our own network, so it is not proxied."""
    return not (ip_address(address).is_global or is_loopback(address))


def in_order(addresses: Iterable[str]) -> list[str]:
    """IPv4 is first, since many proxies lack IPv6."""
    return sorted(addresses, key=lambda address: ":" in address)


def connector(proxies: Proxies, guard: Guard | None, **options: Any) -> aiohttp.TCPConnector:
    """Only an IP address that `guard` passes is dialled, or given to a proxy."""

    def checked(found: tuple[Any, ...]) -> socket.socket:
        """Sees the very address of each direct connection, after every look-up and redirect."""
        if guard and not guard(found[4][0]):
            raise OSError("refused")
        return socket.socket(*found[:3])

    options = {"limit": 0, "socket_factory": checked if guard else None} | options
    if proxies.by_scheme:
        return _Proxied(proxies, guard, **options)
    return aiohttp.TCPConnector(**options)


class _Proxied(aiohttp.TCPConnector):
    def __init__(self, proxies: Proxies, guard: Guard | None, **options: Any) -> None:
        super().__init__(**options)
        self._proxies, self._guard = proxies, guard

    def _route(self, req: ClientRequest, address: str = "") -> Proxy | None:
        return self._proxies.route(req.is_ssl(), address or req.host, req.port or 0)

    async def connect(
        self, req: ClientRequest, traces: list[Trace], timeout: ClientTimeout
    ) -> Connection:
        """Many HTTP proxies tunnel only to port 443, so a plain request is handed over whole.

        The exceptions are a websocket, whose Upgrade header they drop, and a guarded request,
        whose host they would look up unchecked.
        """
        plain = not (req.is_ssl() or req.proxy or self._guard or "Upgrade" in req.headers)
        if not plain or not (proxy := self._route(req)) or proxy.socks:
            return await super().connect(req, traces, timeout)
        req.update_proxy(URL(proxy.origin), None, None)
        if proxy.user:
            req.headers["Proxy-Authorization"] = f"Basic {proxy.basic}"
        connection = await super().connect(req, traces, timeout)
        assert connection.protocol is not None
        connection.protocol.force_close()  # tinyproxy hangs up after one answer, without saying so
        return connection

    async def _create_connection(
        self, req: ClientRequest, traces: list[Trace], timeout: ClientTimeout
    ) -> ResponseHandler:
        if req.proxy or not (proxy := self._route(req)):
            return await super()._create_connection(req, traces, timeout)
        failure = None
        for host in await self._passed(req, self._guard) if self._guard else [req.host]:
            if (self._guard and is_nearby(host)) or not self._route(req, host):
                return await super()._create_connection(req, traces, timeout)
            try:
                return await self._through(proxy, host, req, timeout)
            except NoTunnel as error:
                failure = failure or error
        if failure:
            raise ProxyError(req.connection_key, OSError(str(failure)))
        raise aiohttp.ClientConnectorError(req.connection_key, OSError("refused"))

    async def _passed(self, req: ClientRequest, guard: Guard) -> list[str]:
        """The name's addresses that may be used."""
        try:
            found = await self._resolve_host(req.host, req.port or 0)
        except OSError as error:
            raise aiohttp.ClientConnectorDNSError(req.connection_key, error) from None
        return in_order(filter(guard, (one["host"] for one in found)))

    async def _through(
        self, proxy: Proxy, host: str, req: ClientRequest, timeout: ClientTimeout
    ) -> ResponseHandler:
        _, tunnel = await open_tunnel(proxy, host, req.port or 0, timeout.sock_connect or SECONDS)
        transport = cast(asyncio.Transport, tunnel.transport)
        if req.is_ssl():  # verified against the request's own name, whatever `host` is
            _, protocol = await self._start_tls_connection(transport, req, timeout)
        else:
            transport.set_protocol(protocol := self._factory())
            protocol.connection_made(transport)
        vars(protocol)["tunnel"] = tunnel  # a StreamWriter that is collected closes its transport
        return protocol
