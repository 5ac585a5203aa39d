"""Only servers that these tests start are fetched. Other addresses meet the rule alone."""

import asyncio
import gzip

import pytest
from aiohttp import web

from agent_core.features.tools.web import may_fetch
from tests.tools.samples import word

PAGE = """<!doctype html><meta charset="iso-8859-1"><script>var noise</script><h1>Café</h1>
<p hidden>unseen</p><a href="/next">Next</a>"""


@pytest.fixture
async def site():
    async def handle(request):
        seen.append(request.path)
        if request.path == "/away":
            raise web.HTTPFound(request.query["to"])
        if request.path == "/swells":
            body = gzip.compress(bytes(21 * 2**20), 1)
            return web.Response(body=body, headers={"Content-Encoding": "gzip"})
        if request.path == "/page":
            return web.Response(body=PAGE.encode("latin-1"), content_type="text/html")
        if request.path in pages:
            kind, body = pages[request.path]
            return web.Response(body=body, headers={"Content-Type": kind})
        return web.Response(status=404)

    async def start(host):
        await web.TCPSite(runner, host, 0).start()
        return "http://{}:{}".format(*runner.addresses[-1])

    seen, pages, runner = [], {}, web.ServerRunner(web.Server(handle))
    await runner.setup()
    start.seen, start.pages = seen, pages
    yield start
    await runner.cleanup()


@pytest.mark.parametrize(
    "address",
    """127.0.0.1 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.64.0.1 192.0.0.192
    224.0.0.1 255.255.255.255 168.63.129.16 :: ::1 ::10.0.0.1 fe80::1%eth0 fd00::1 fec0::1 ff0e::1
    ::ffff:100.64.0.1 64:ff9b::a00:1 2002:a00:1:: 2001::1""".split(),  # noqa: SIM905
)
def test_an_address_that_is_not_public_is_refused(address):
    assert not may_fetch(address)


def test_a_public_address_passes_unless_it_is_this_machines():
    assert all(map(may_fetch, ["8.8.8.8", "2606:4700::1111", "64:ff9b::808:808"]))
    assert not may_fetch("::ffff:8.8.8.8", own=["8.8.8.8"])
    assert may_fetch("10.0.0.9", allowed=["10.0.0.0/24"])


async def test_this_machine_is_refused_by_any_name(hands, site):
    hands, url = await hands(), await site("127.0.0.1")
    for host in ("127.0.0.1", "localhost", "2130706433", "127.1"):
        assert (await hands.use("web_fetch", url=url.replace("127.0.0.1", host))).is_error
    assert not site.seen


async def test_a_page_is_read_as_text_and_a_redirect_is_checked_too(hands, site, tmp_path):
    hands = await hands(fetch_allow="127.0.0.1")
    url, closed = await site("127.0.0.1"), await site("127.0.0.2")
    (file := tmp_path / "file").write_text("tangerine")
    page, away, local, swells, missing = await asyncio.gather(
        hands.use("web_fetch", url=f"{url}/away?to=/page"),
        hands.use("web_fetch", url=f"{url}/away?to={closed}/secret"),
        hands.use("web_fetch", url=f"{url}/away?to={file.as_uri()}"),
        hands.use("web_fetch", url=f"{url}/swells"),
        hands.use("web_fetch", url=f"{url}/missing"),
    )
    assert page.text == f"# Café\n\n[Next]({url}/next)" and f"{url}/page" in page.note
    assert "not public" in away.text and "/secret" not in site.seen
    assert "Only valid http" in local.text
    assert "larger than 20 MB" in swells.text and "404" in missing.text


@pytest.fixture
async def fetch(hands, site):
    hands, url = await hands(fetch_allow="127.0.0.1"), await site("127.0.0.1")

    async def fetch(body, kind="text/html"):
        site.pages["/a/b"] = kind, body if isinstance(body, bytes) else body.encode()
        return (await hands.use("web_fetch", url=f"{url}/a/b")).text.replace(url, "SITE")

    return fetch


async def test_a_pages_title_is_given_and_not_that_of_a_picture(fetch):
    others = "<!--<title>a</title>--><script>'<title>b</title>'</script><svg><title>c</title></svg>"
    assert "Title: Tea & cake\n\nOpen" in await fetch("<TITLE>Tea &amp;\n cake</TITLE><p>Open")
    assert "Title" not in await fetch(f"{others}<p>Open")


async def test_a_charset_is_read_as_browsers_read_it(fetch):
    for header, meta, encoding, words in [
        ("", "gb2312", "gb18030", "王喆和𠮷"),
        ("Shift_JIS", "utf-8", "cp932", "髙橋①"),
        ("ISO-8859-1", "", "cp1252", "“5 €”"),
        ("nonsense", "windows-1251", "cp1251", "Да"),
        ("iso-8859-1", "", "utf-8-sig", "Café"),
        ("", "utf-16", "utf-8", "Café"),
        ("", "", "cp1251", "Библиотека открыта с девяти"),
    ]:
        page = f'<!-- <meta charset="koi8-r"> --><meta charset="{meta}"><p>{words}</p>'
        assert await fetch(page.encode(encoding), f"text/html; charset={header}") == words
    assert await fetch("“5 €”".encode("cp1252"), "text/plain; charset=latin1") == "“5 €”"


async def test_what_a_browser_shows_of_a_page_is_read(fetch):
    for body, read in [
        ('<form><input type="hidden" value="x"><p>Open at nine</p></form>', "Open at nine"),
        ('<aside class="sidebar">Open at nine</aside>', "Open at nine"),
        ("10<sup>3</sup> of H<sub>2</sub>O", "10<sup>3</sup> of H<sub>2</sub>O"),
        ('<a href="c">C</a> <a href="#d">D</a>', "[C](SITE/a/c) [D](#d)"),
        ('<head><base href="/e/"></head><a href="c">C</a>', "[C](SITE/e/c)"),
        ('<meta http-equiv="Refresh" content="0; URL=c?d&amp;e">', "[It leads on to SITE/a/c?d&e]"),
    ]:
        assert await fetch(body) == read
    assert "left out" in await fetch("<div>" * 3000 + "deep")


async def test_a_fetched_file_is_read_whatever_the_server_calls_it(fetch):
    letter = word("<w:r><w:t>Bring boots</w:t></w:r>")
    assert await fetch(letter, "text/html; charset=utf-8") == "Bring boots"
    assert "is binary" in await fetch(bytes(range(256)), "application/x-tar; charset=utf-8")


@pytest.mark.parametrize("on", [True, False])
async def test_search_is_offered_unless_turned_off(app, world, on):
    await app(web_search=on)
    assert ("web_search" in (await world.ask(2)).tool_names) == on
