"""Drives Chromium from inside the sandbox, so that a page that takes over either gains nothing.

Each request is a line of JSON. So is each reply, which the bytes of its files follow.
"""

import asyncio
import json
import os
import re
import socket
import sys
import time
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import (
    Browser,
    BrowserContext,
    Dialog,
    Download,
    Error,
    Locator,
    Page,
    Request,
    Response,
    async_playwright,
)

from agent_core.features.browser.outline import changes, outline

Json = dict[str, Any]

LOAD_SECONDS, ELEMENT_SECONDS, DOWNLOAD_SECONDS = 30, 5, 60
#: Tries at reading a page. A frame that has not loaded, such as a lazy one, takes all of a try.
READ_SECONDS = (2, 6, 12)
QUIET_SECONDS, SETTLE_SECONDS = 0.3, 5
MAX_TABS, MAX_FILES, MAX_FILE_MB, MAX_KEPT_BYTES = 3, 3, 50, 256_000
DOWNLOADS = Path("/tmp/downloads")
DISPOSITION = "content-disposition"
#: Only pages are given the proxy. What Chromium fetches for itself finds no address.
FLAGS = ["--no-proxy-server", "--no-zygote", "--disable-gpu", "--in-process-gpu"]


class Failed(Exception):
    """The action did not happen, and the model is told why."""


class Driver:
    def __init__(self, context: BrowserContext, kept: Json) -> None:
        self._context, self._origins = context, {o["origin"]: o for o in kept.get("origins", ())}
        # No number is used twice, even by a later browser: an old one must not hit a new element.
        self._numbers, self._last = count(kept.get("last_ref", 0) + 1), kept.get("last_ref", 0)
        self._refs: dict[str, int] = {}
        self._seen: tuple[Page | None, str, str] = None, "", ""  # the tab, its address and text
        self._loading, self._active = set[Request](), 0.0
        self._downloads, self._remarks = list[Download](), list[str]()
        self._answer: str | None = None
        self._status, self._fault = 0, ""  # of the page that loaded during this call
        context.set_default_timeout(ELEMENT_SECONDS * 1000)
        context.set_default_navigation_timeout(LOAD_SECONDS * 1000)
        context.on("page", self._opened)
        context.on("dialog", self._asked)
        context.on("request", self._began)
        context.on("response", self._answered)
        context.on("requestfinished", self._ended)
        context.on("requestfailed", self._ended)

    async def _opened(self, tab: Page) -> None:
        self._active = time.monotonic()
        tab.on("download", self._download_began)
        tab.on("crash", lambda _: os._exit(1))
        tab.on("filechooser", lambda _: self._remarks.append("Files cannot be uploaded."))
        for old in self._context.pages[:-MAX_TABS]:
            await old.close()

    async def _download_began(self, download: Download) -> None:
        if len(self._downloads) < MAX_FILES:
            self._downloads.append(download)
        else:
            self._remarks.append(f"A call saves up to {MAX_FILES} downloads.")
            await download.cancel()

    async def _asked(self, dialog: Dialog) -> None:
        agreed = self._answer is not None or dialog.type in ("alert", "beforeunload")
        if dialog.message:
            how = (
                "" if agreed else " It was declined. To agree, click its `ref` again with a `text`."
            )
            self._remarks.append(f'A dialog said "{dialog.message[:500]}".{how}')
        with suppress(Error):
            await (dialog.accept(self._answer) if agreed else dialog.dismiss())

    def _began(self, request: Request) -> None:
        if request.resource_type in ("document", "script", "xhr", "fetch", "stylesheet"):
            self._loading.add(request)

    def _answered(self, response: Response) -> None:
        if _loads_a_page(response.request):
            self._status = response.status

    def _ended(self, request: Request) -> None:
        if request.failure not in (None, "net::ERR_ABORTED") and _loads_a_page(request):
            self._fault = f"{request.failure} at {request.url[:200]}"
        if request in self._loading:
            self._loading.remove(request)
            self._active = time.monotonic()

    async def _tab(self) -> Page:
        """The newest."""
        return self._context.pages[-1] if self._context.pages else await self._context.new_page()

    async def handle(self, request: Json) -> tuple[Json, list[tuple[str, bytes]]]:
        action, files, error = request["action"], list[tuple[str, bytes]](), ""
        self._loading.clear()
        answers = action == "click" and request["ref"]
        self._status, self._fault, self._answer = 0, "", request.get("text") if answers else None
        whole = action in ("open", "read")
        try:
            files += await self._act(await self._tab(), **request)
        except (Failed, Error) as why:
            error, whole = _explained(why), whole or isinstance(why, Failed)
        if not files:
            await self._settle()
        self._answer = None
        files += await self._downloaded()
        reply: Json = {"status": self._status}
        if action not in ("screenshot", "download"):
            reply["text"] = await self._text(whole=whole)
        tab = await self._tab()
        with suppress(Error, TimeoutError):
            reply["title"] = (await asyncio.wait_for(tab.title(), 2))[:200]
        reply |= {"url": tab.url[:4000], "error": self._fault or error}
        reply["kept"] = await self._kept(tab)
        reply["remarks"], self._remarks = [*dict.fromkeys(self._remarks)][:5], []
        return reply, files

    async def _act(
        self, tab: Page, action: str, url: str = "", ref: int = 0, text: str = ""
    ) -> list[tuple[str, bytes]]:
        match action:
            case "open":
                await _open(tab, url)
            case "click" if ref:
                await self._element(tab, ref).click()
            case "click":  # not all that reacts to a click says so
                await tab.get_by_text(text, exact=True).filter(visible=True).first.click()
            case "type" if not ref:
                await tab.keyboard.insert_text(text)
            case "type":
                element = self._element(tab, ref)
                if await element.evaluate("element => element.localName") == "select":
                    await element.select_option(text)
                else:
                    await element.fill(text)
            case "press":
                await (self._element(tab, ref).press(text) if ref else tab.keyboard.press(text))
            case "back":
                before = tab.url
                await tab.go_back(wait_until="domcontentloaded")
                if tab.url == before and len(self._context.pages) > 1:
                    await tab.close()
            case "screenshot":
                if ref:
                    await self._element(tab, ref).scroll_into_view_if_needed()
                picture = await tab.screenshot(type="jpeg", quality=80, timeout=LOAD_SECONDS * 1000)
                return [("screenshot.jpg", picture)]
            case "download" if ref:
                element = self._element(tab, ref)
                target = str(await element.evaluate("element => element.href"))
                if target.startswith(("http://", "https://")) and not target.endswith("#"):
                    await self._download(tab, target)
                else:  # a script makes the file
                    await element.click()
            case "download":
                await self._download(tab, url)
        return []

    def _element(self, tab: Page, ref: int) -> Locator:
        if tab is self._seen[0]:
            for theirs, ours in self._refs.items():
                if ours == ref:
                    return tab.locator(f"aria-ref={theirs}")
        raise Failed(f"Nothing has the reference {ref} now. Use one from the page as it is.")

    async def _settle(self) -> None:
        """Wait until what the action set off has loaded, and its scripts have had a moment."""
        self._active = began = time.monotonic()
        while self._loading or time.monotonic() < self._active + QUIET_SECONDS:
            if time.monotonic() > began + SETTLE_SECONDS:
                return self._remarks.append("It is still loading. `read` shows what comes.")
            await asyncio.sleep(0.03)
        return None

    async def _text(self, *, whole: bool) -> str:
        for seconds in READ_SECONDS:
            tab = await self._tab()
            with suppress(Error):
                tree = await tab.aria_snapshot_json(mode="ai", timeout=seconds * 1000)
                break
        else:
            self._fault = "The page did not respond, so it was closed."
            await tab.close()
            return ""
        (seen, url, before), refs = self._seen, dict[str, int]()
        known = self._refs if tab is seen else {}

        def number(theirs: str) -> int:
            refs[theirs] = known.get(theirs) or next(self._numbers)
            self._last = max(self._last, refs[theirs])
            return refs[theirs]

        try:
            text = outline(tree or (), number) or "[The page shows no text.]"
        except RecursionError:
            text = "[The page is too deeply nested to read. Take a screenshot.]"
        self._refs, self._seen = refs, (tab, tab.url, text)
        return text if whole or (tab, tab.url) != (seen, url) else changes(before, text)

    async def _download(self, tab: Page, url: str) -> None:
        """Have Chromium save even what it would show. The tab stays on its page."""
        session, faults = await self._context.new_cdp_session(tab), list[str]()

        async def as_attachment(reply: Json) -> None:
            status, which = reply.get("responseStatusCode", 0), {"requestId": reply["requestId"]}
            with suppress(Error):
                if not 200 <= status < 400:
                    faults.append(f"status {status}" if status else reply["responseErrorReason"])
                    await session.send("Fetch.failRequest", which | {"errorReason": "Aborted"})
                    return
                headers = reply["responseHeaders"]
                named = next((h for h in headers if h["name"].lower() == DISPOSITION), None)
                name = named["value"].partition(";")[2] if named else ""
                headers = [h for h in headers if h is not named]
                headers.append({"name": DISPOSITION, "value": f"attachment;{name}"})
                changed = {"responseCode": status, "responseHeaders": headers}
                await session.send("Fetch.continueResponse", which | changed)

        session.on("Fetch.requestPaused", as_attachment)
        pattern = {"resourceType": "Document", "requestStage": "Response"}
        try:
            await session.send("Fetch.enable", {"patterns": [pattern]})
            await _open(tab, url.partition("#")[0])
        except Error as error:
            raise Failed(f"It was not downloaded ({faults[-1] if faults else error}).") from None
        finally:
            await session.detach()

    async def _downloaded(self) -> list[tuple[str, bytes]]:
        files, deadline = [], time.monotonic() + DOWNLOAD_SECONDS
        for download in self._downloads:
            try:
                path = await _finished(download, deadline)
                files.append((download.suggested_filename, path.read_bytes()))
                path.unlink()
            except (Failed, Error) as why:
                self._remarks.append(f"{download.suggested_filename}: {_explained(why)}")
                await download.cancel()
        self._downloads.clear()
        return files

    async def _kept(self, tab: Page) -> Json:
        """What a later browser starts from. Playwright's `storage_state` would visit every site."""
        if (url := urlsplit(tab.url)).scheme in ("http", "https"):
            with suppress(Error, TimeoutError, TypeError, ValueError):
                items = await asyncio.wait_for(tab.evaluate("Object.entries(localStorage)"), 2)
                origin = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
                stored = [{"name": str(name), "value": str(value)} for name, value in items]
                self._origins[origin] = {"origin": origin, "localStorage": stored}
        items = [("origins", k, one) for k, one in self._origins.items() if one["localStorage"]]
        items += [("cookies", one["domain"], dict(one)) for one in await self._context.cookies()]
        sizes = Counter[str]()
        for _, site, one in items:
            sizes[site] += len(json.dumps(one))
        while sizes.total() > MAX_KEPT_BYTES:  # so that a greedy site ends no other's login
            del sizes[sizes.most_common(1)[0][0]]
        kept: Json = {"cookies": [], "origins": [], "last_ref": self._last}
        for kind, site, one in items:
            kept[kind] += [one] if site in sizes else []
        return kept


async def _open(tab: Page, url: str) -> None:
    try:
        await tab.goto(url, wait_until="domcontentloaded")
    except Error as error:
        if "Download is starting" not in error.message:
            raise


def _loads_a_page(request: Request) -> bool:
    try:
        return request.is_navigation_request() and not request.frame.parent_frame
    except Error:  # a new tab has no frame yet
        return True


async def _finished(download: Download, deadline: float) -> Path:
    done = asyncio.ensure_future(download.path())
    try:
        while True:
            await asyncio.wait([done], timeout=0.05)
            with suppress(FileNotFoundError):  # it is renamed when it is complete
                files = [done.result()] if done.done() else DOWNLOADS.iterdir()
                if oversized := [f for f in files if f.stat().st_size > MAX_FILE_MB * 2**20]:
                    oversized[0].unlink()
                    raise Failed(f"It is larger than {MAX_FILE_MB} MB.")
            if done.done():
                return done.result()
            if time.monotonic() > deadline:
                raise Failed(f"It did not arrive within {DOWNLOAD_SECONDS} s.")
    finally:
        done.cancel()


def _explained(error: Exception) -> str:
    """Playwright's first line, and the line of its log that says what it waited for."""
    first, *log = re.sub(r"^\w+\.\w+: (Error: )?", "", str(error)).splitlines() or [""]
    causes = [line for line in log if re.search("intercepts|is not |did not find", line)]
    return " ".join([first[:300], *(cause.strip(" -")[:300] for cause in causes[-1:])])


async def _start(browser: Browser, proxy: str, kept: Json) -> Driver:
    options: Json = {
        "proxy": {"server": proxy, "bypass": "<-loopback>"},  # loopback too gets the address check
        "viewport": {"width": 1280, "height": 800},
        "service_workers": "block",
    }
    state: Any = {"cookies": kept.get("cookies", []), "origins": kept.get("origins", [])}
    try:
        context = await browser.new_context(storage_state=state, **options)
    except Error:  # what a site left behind must not close the browser to its person for good
        context = await browser.new_context(**options)
    return Driver(context, kept)


async def serve(descriptor: int, chromium: str, proxy: str) -> None:
    os.set_inheritable(descriptor, False)
    link = socket.socket(fileno=descriptor)
    reader, writer = await asyncio.open_connection(sock=link, limit=8 * MAX_KEPT_BYTES)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=chromium, args=FLAGS, downloads_path=DOWNLOADS
        )
        browser.on("disconnected", lambda _: os._exit(1))
        driver = await _start(browser, proxy, json.loads(await reader.readline()))
        while line := await reader.readline():
            reply, files = await driver.handle(json.loads(line))
            reply["files"] = [(name[-255:], len(data)) for name, data in files]
            # Half of a surrogate pair, which a page can hold, becomes "?".
            head = json.dumps(reply, ensure_ascii=False).encode(errors="replace")
            writer.writelines([head, b"\n", *(data for _, data in files)])
            await writer.drain()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), *sys.argv[2:]))
