"""A shop on loopback that shows nothing without JavaScript, and a way to browse it."""

import re

import pytest
from aiohttp import web

from agent_core.features.browser import installed
from agent_core.features.browser.browsing import Browsing
from agent_core.features.tools.network import Network
from agent_core.sandbox.proxy import Denied
from tests.conftest import need
from tests.in_process import feature
from tests.network.servers import serve

SHOP = """<!doctype html><title>Shop</title><div id="app"></div><script>
fetch("/stock").then(reply => reply.text()).then(stock => {
  app.innerHTML = `<h1>${stock}</h1><form><label>Name <input name="who"></label>
    <select name="size" aria-label="Size"><option>Small<option>Large</select>
    <button>Order</button></form><p id="done"></p><a href="/receipt">Receipt</a>`;
  document.forms[0].onsubmit = event => {
    event.preventDefault();
    const {who, size} = event.target;
    document.cookie = `who=${who.value}`;
    localStorage.size = size.value;
    done.textContent = `${size.value} for ${who.value}`;
  };
});</script>"""
WHO = """<body><script>
document.body.append(`I know ${document.cookie || "nobody"} and ${localStorage.size || "nothing"}`)
</script>"""


class Site:
    def __init__(self):
        self.seen, self.pages = [], {"/": SHOP, "/stock": "Plums today", "/who": WHO}
        self.files = {"/receipt": b"2 plums"}

    async def start(self, stack, **where):
        self.port = await serve(stack, self._handle, **where)
        self.url = f"http://{where.get('host', '127.0.0.1')}:{self.port}"
        return self

    async def _handle(self, request):
        self.seen.append(request.path)
        if request.path == "/away":
            raise web.HTTPFound(request.query["to"])
        if request.path in self.files:
            named = {"Content-Disposition": f'attachment; filename="{request.path[1:]}.txt"'}
            return web.Response(body=self.files[request.path], headers=named)
        found = self.pages.get(request.path)
        return web.Response(text=found, content_type="text/html", status=200 if found else 404)


@pytest.fixture
async def site(stack, monkeypatch):
    """Whatever is asked of another machine is stopped before DNS, and fails the test."""
    need("bwrap")
    if missing := installed.find().missing:
        pytest.skip(missing)
    public, strays = Network.public, []

    async def loopback_only(self, one):
        if not re.fullmatch(r"127\.0\.0\.\d|localhost", one.host):
            strays.append(one.host + one.path[:60])
            raise Denied("Tests stay on this machine.")
        await public(self, one)

    monkeypatch.setattr(Network, "public", loopback_only)
    yield await Site().start(stack)
    assert not strays, strays


@pytest.fixture
def browser(hands, site):
    async def start(**settings):
        one = await hands(**{"fetch_allow": "127.0.0.1"} | settings)
        await one.gateway.features.sandbox.found()

        async def browse(action="open", ctx=None, **given):
            if given.get("url", "").startswith("/"):
                given["url"] = site.url + given["url"]
            result = await one.use("web_browse", ctx, action=action, **given)
            return f"{result.text}\n{result.note}".strip()

        async def order(name, ctx=None):
            page = await browse("open", ctx, url="/")
            await browse("type", ctx, ref=ref(page, "Name"), text=name)
            await browse("type", ctx, ref=ref(page, "Size"), text="Large")
            return await browse("click", ctx, ref=ref(page, "Order"))

        one.browse, one.order, one.site = browse, order, site
        one.sessions = feature(one.gateway, Browsing).pool.sessions
        return one

    return start


def ref(text, name):
    return int(re.findall(rf'\[(\d+) \w+(?: "|: ){name}', text)[-1])
