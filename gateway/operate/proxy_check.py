"""Doctor's check of the proxies: whether each works, and what goes through it."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

from agent_core.catalog import is_claude
from agent_core.errors import Problem
from agent_core.features.extensions.mcp import config as mcp_config
from agent_core.presets import preset_of
from agent_core.util.files import read_text
from channels.base import Finding
from channels.registry import PLATFORMS
from gateway.config.settings import Settings
from gateway.network.proxies import Proxy, is_loopback
from gateway.network.tunnel import NoTunnel, dial, open_tunnel
from gateway.operate.checks import Findings, fault

SECONDS = 10
Destination = tuple[bool, str, int]  # whether with TLS, the host and the port


async def proxies(settings: Settings) -> Findings:
    if not (by_scheme := settings.proxies.by_scheme):
        return []
    users: dict[Proxy | None, dict[str, Destination]] = {}
    for name, address in _services(settings):
        with suppress(ValueError):  # its own check reports a wrong address
            url = urlsplit(address)
            tls = url.scheme == "https"
            to = tls, url.hostname or "", url.port or (443 if tls else 80)
            users.setdefault(settings.proxies.route(*to), {})[name] = to
    pages = {proxy: f"web_fetch ({scheme} pages)" for scheme, proxy in by_scheme.items()}
    if len(pages) < len(by_scheme):
        pages = dict.fromkeys(pages, "web_fetch")
    findings = await asyncio.gather(*(_check(p, users.get(p, {}), pages[p]) for p in pages))
    if direct := [*users.get(None, ()), *["the local model"] * bool(settings.local_model)]:
        findings.append(Finding("ok", f"Without a proxy: {', '.join(direct)}"))
    return findings


def _services(settings: Settings) -> Iterator[tuple[str, str]]:
    if settings.anthropic_api_key and any(map(is_claude, settings.named_models)):
        yield "the model", settings.anthropic_base_url
    for preset in filter(None, map(preset_of, settings.named_models)):
        if url := settings.address(preset):
            yield preset.title, url
    for name, platform in PLATFORMS.items():
        if platform.is_configured(settings) and (url := getattr(settings, f"{name}_api_url", "")):
            yield name.title(), url
    with suppress(Problem):  # which the check of MCP reports
        if settings.mcp_client and (text := read_text(settings.home / "mcp.json")):
            servers = mcp_config.parse(text).items()
            yield from ((f"MCP {name}", entry.url) for name, entry in servers if entry.url)


async def _check(proxy: Proxy, users: dict[str, Destination], pages: str) -> Finding:
    """Ask the proxy for a connection to the first service that uses it, and send nothing."""
    carries = f"{proxy.origin} carries {', '.join([*users, pages])}"
    tls, host, port = next(iter(users.values()), (True, "", 0))
    try:
        if host:
            _, writer = await open_tunnel(proxy, host, port, SECONDS)
        else:
            _, writer = await dial(proxy)
        writer.close()
    except NoTunnel as error:
        if tls or error.status not in (403, 405):  # a plain request needs no tunnel
            fix = f"Start it, correct {proxy.variable}, or list in NO_PROXY what needs no proxy."
            if error.status in (401, 407) or "authentication" in str(error):
                fix = f"Correct the user and password in {proxy.variable}."
            elif is_loopback(proxy.host) and not error.status:
                fix += " Inside Docker, a proxy on the host is at host.docker.internal."
            return fault(f"{error}. {carries}.", fix)
    return Finding("ok", f"Proxy in {proxy.variable}: {carries}")
