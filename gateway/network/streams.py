"""A plain TCP connection for a sandbox, by the same rules as the connector's."""

import asyncio
import socket

from agent_core.settings import Streams
from gateway.network.connector import Guard, in_order, is_nearby
from gateway.network.proxies import Proxies
from gateway.network.tunnel import SECONDS, NoTunnel, open_tunnel


async def connect(
    proxies: Proxies, host: str, port: int, guard: Guard, tls: bool
) -> Streams | None:
    """None if `guard` passes none of the name's addresses. Raises OSError.

    `tls` only chooses between HTTPS_PROXY and HTTP_PROXY.
    """
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    failure = None
    for address in in_order(filter(guard, (str(one[4][0]) for one in found))):
        proxy = proxies.route(tls, host, port) and proxies.route(tls, address, port)
        try:
            if proxy and not is_nearby(address):
                return await open_tunnel(proxy, address, port)
            return await asyncio.wait_for(asyncio.open_connection(address, port), SECONDS)
        except NoTunnel as error:
            failure = failure or OSError(str(error))
        except OSError as error:
            failure = failure or error
    if failure:
        raise failure
    return None
