"""Reads public web pages, and offers the API's own search."""

import asyncio
import re
from collections.abc import Callable, Iterable
from ipaddress import IPv6Address, ip_address, ip_network
from typing import NamedTuple

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Ask, Core, Feature
from agent_core.features.tools import child, media
from agent_core.features.tools.reading import page, readable
from agent_core.features.tools.settings import ToolSettings
from agent_core.tool import Call, Result, Tool, tool
from agent_core.util.masking import own_addresses
from agent_core.util.text import as_data, one_line

MAX_BYTES = 20 * 2**20
SECONDS = 30
#: This version needs no code execution, so every model takes it.
SEARCH = {"type": "web_search_20250305", "name": "web_search", "max_uses": 5}
HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; MiniClaw)"}
#: Not public, whatever this Python's tables say. The last is Azure's host agent.
_SPECIAL = ("192.0.0.0/24", "192.88.99.0/24", "2001::/23", "2002::/16", "168.63.129.16/32")


class Fetched(NamedTuple):
    data: bytes
    media_type: str
    charset: str
    url: str  # after redirects
    redirected: bool


def may_fetch(address: str, own: Iterable[str] = (), allowed: Iterable[str] = ()) -> bool:
    """Whether an address is public and not one of this machine's `own`, or else is `allowed`."""
    ip = ip_address(address.partition("%")[0])
    if isinstance(ip, IPv6Address) and (ip.ipv4_mapped or ip in ip_network("64:ff9b::/96")):
        ip = ip_address(ip.packed[-4:])
    if any(ip in ip_network(network) for network in allowed):
        return True
    unicast = ip in ip_network("2000::/3") if ip.version == 6 else not ip.is_multicast
    closed = (ip_network(network, strict=False) for network in (*_SPECIAL, *own))
    return unicast and ip.is_global and not any(ip in network for network in closed)


async def address_guard(allowed: Iterable[str]) -> Callable[[str], bool]:
    """`may_fetch`, with this machine's addresses as they are now."""
    # In a home's IPv6 network, the other devices have public addresses too.
    own = [f"{ip}/64" if ":" in ip else ip for ip in await asyncio.to_thread(own_addresses)]
    return lambda address: may_fetch(address, own, allowed)


def _needs_scripts(html: bytes, text: str) -> bool:
    """Whether a page has scripts, and either hardly any text or a plea to turn them on."""
    plea = r"(?i)(?:enable|turn on|requires?|needs?) javascript|javascript is (?:required|disabled)"
    return b"<script" in html[: 2**20].lower() and bool(len(text) < 1000 or re.search(plea, text))


class WebTools(Feature):
    def __init__(self, agent: Core, settings: ToolSettings) -> None:
        super().__init__(agent)
        self._allowed = settings.fetch_allow
        if settings.web_search and not settings.own_search:
            self._tools.append(Tool(SEARCH))

    async def before_tool(self, ctx: Context, call: Call) -> Ask | None:
        if call.name == "web_fetch" and ctx.turn.private:
            return Ask("", str(call.input), consent=True)  # an approval covers this URL only
        return None

    @tool(repeatable=True)
    async def web_fetch(self, ctx: Context, url: str, offset: int = 0) -> Result:
        """Read a public web page."""
        got = await self._get(url if "://" in url else f"https://{url}")
        start = got.data[:200].lstrip().lower()
        is_page = "html" in got.media_type or start.startswith((b"<!doctype html", b"<html"))
        # Some servers name a charset for every file, even a binary one.
        is_text = got.charset and (got.media_type.startswith("text/") or b"\0" not in got.data)
        if media.kind_of(got.data) or not (is_page or is_text):
            result = await readable(ctx, got.data, offset)
        elif is_page:
            text = await child.call(ctx.person, "web_text.markdown", got.data, got.charset, got.url)
            result = Result(page(text, offset))
            if _needs_scripts(got.data, text) and "web_browse" in self.agent.tools(ctx):
                result.note = "If this page needs JavaScript, use web_browse."
        else:
            text = await child.call(ctx.person, "web_text.decoded", got.data, got.charset)
            result = Result(page(text, offset))
        if got.redirected:
            address = as_data("the address after redirects", one_line(got.url, 2000))
            result.note = f"{result.note}\n{address}".strip()
        return result

    async def _get(self, url: str) -> Fetched:
        import aiohttp

        may_reach, refused = await address_guard(self._allowed), []

        def guard(address: str) -> bool:
            if not (passes := may_reach(address)):
                refused.append(address)
            return passes

        connector, data = self.agent.settings.connector(guard), bytearray()
        timeout = aiohttp.ClientTimeout(SECONDS)
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
                session.get(url.strip(), headers=HEADERS, max_field_size=65_536) as reply,
            ):
                if reply.status >= 400:
                    raise Problem(f"The server answered {reply.status}.")
                async for chunk in reply.content.iter_chunked(2**16):
                    data += chunk
                    if len(data) > MAX_BYTES:
                        raise Problem(f"It is larger than {MAX_BYTES // 2**20} MB.")
                kind, address = (reply.content_type, reply.charset or ""), str(reply.url)
                return Fetched(bytes(data), *kind, address, bool(reply.history))
        except TimeoutError:
            raise Problem(f"The page did not arrive within {SECONDS} s.") from None
        except aiohttp.ClientConnectorCertificateError:  # which is a ValueError too
            raise Problem("The site's TLS certificate is not valid.") from None
        except (aiohttp.InvalidURL, aiohttp.NonHttpUrlClientError, ValueError):
            raise Problem("Only valid http and https addresses can be fetched.") from None
        except aiohttp.ClientError as error:
            if refused and type(error) is aiohttp.ClientConnectorError:
                raise Problem("Refused: that leads to an address that is not public.") from None
            why = f"{type(error).__name__}: {one_line(str(error), 200)}"
            raise Problem(f"It could not be fetched ({why}).") from None
