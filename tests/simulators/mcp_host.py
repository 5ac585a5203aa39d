"""A hosted MCP server with its own authorization server: registration, PKCE, rotating tokens."""

import base64
import hashlib
import secrets
from contextlib import asynccontextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

from aiohttp import web

from tests.simulators.process import free_port

TOOLS = [
    {"name": "whoami", "inputSchema": {"type": "object"}},
    {"name": "book", "inputSchema": {"type": "object"}},  # needs the scope "write"
    {"name": "wipe", "inputSchema": {"type": "object"}, "annotations": {"destructiveHint": True}},
]


class McpHost:
    def __init__(self, port):
        self.base = f"http://127.0.0.1:{port}"
        self.url = f"{self.base}/mcp"
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.sessions, self.refreshes = [], {}, 0
        self.registers, self.down = True, False

    @classmethod
    @asynccontextmanager
    async def running(cls):
        host, app = cls(port := free_port()), web.Application()
        app.router.add_get("/.well-known/oauth-protected-resource/mcp", host._resource)
        app.router.add_get("/.well-known/oauth-authorization-server", host._metadata)
        for name in ("mcp", "register", "token", "revoke"):
            app.router.add_post(f"/{name}", getattr(host, f"_{name}"))
        await (runner := web.AppRunner(app, access_log=None)).setup()
        await web.TCPSite(runner, "127.0.0.1", port).start()
        try:
            yield host
        finally:
            await runner.cleanup()

    def consent(self, link, user):
        """Open the link as `user`, and return the address at which the browser ends."""
        asked = dict(parse_qsl(urlsplit(link).query))
        assert asked["redirect_uri"] in self.clients[asked["client_id"]]
        assert asked["resource"] == self.url
        self.codes[code := self._secret()] = asked | {"user": user}
        return f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"

    @property
    def signed_in(self):
        return sorted(grant["user"] for grant in self.refresh.values())

    def _secret(self):
        self.issued.append(secrets.token_hex(8))
        return self.issued[-1]

    async def _resource(self, request):
        return web.json_response({"resource": self.url, "authorization_servers": [self.base]})

    async def _metadata(self, request):
        paths = {"authorization": "authorize", "token": "token", "revocation": "revoke"}
        paths |= {"registration": "register"} if self.registers else {}
        about = {f"{name}_endpoint": f"{self.base}/{path}" for name, path in paths.items()}
        return web.json_response(
            about | {"issuer": self.base, "code_challenge_methods_supported": ["S256"]}
        )

    async def _register(self, request):
        asked, client = await request.json(), secrets.token_hex(4)
        self.clients[client] = asked["redirect_uris"]
        given = {"client_id": client, "token_endpoint_auth_method": "none"}
        return web.json_response(asked | given, status=201)

    async def _token(self, request):
        form = await request.post()
        if form["grant_type"] == "refresh_token":
            grant = self.refresh.pop(form["refresh_token"], None)
            self.refreshes += 1
        elif grant := self.codes.pop(form["code"], None):
            proof = base64.urlsafe_b64encode(
                hashlib.sha256(form["code_verifier"].encode()).digest()
            )
            grant = proof.decode().rstrip("=") == grant["code_challenge"] and grant
        if not grant:
            return web.json_response({"error": "invalid_grant"}, status=400)
        self.access[access := self._secret()] = self.refresh[refresh := self._secret()] = grant
        tokens = {"access_token": access, "refresh_token": refresh, "token_type": "Bearer"}
        return web.json_response(tokens | {"expires_in": 3600})

    async def _revoke(self, request):
        token = (await request.post())["token"]
        self.access.pop(token, None)
        self.refresh.pop(token, None)
        return web.Response()

    async def _mcp(self, request):
        if self.down:
            return web.Response(status=503)
        message = await request.json()
        grant = self.access.get(request.headers.get("Authorization", "").removeprefix("Bearer "))
        if not grant:
            return web.Response(status=401, headers={"WWW-Authenticate": 'Bearer scope="read"'})
        method, tool = message.get("method"), message.get("params", {}).get("name")
        if tool == "book" and "write" not in grant["scope"]:
            more = 'Bearer error="insufficient_scope", scope="write"'
            return web.Response(status=403, headers={"WWW-Authenticate": more})
        if "id" not in message:
            return web.Response(status=202)
        if method == "initialize":
            self.sessions[grant["user"]] = self.sessions.get(grant["user"], 0) + 1
        result = {
            "initialize": {
                "protocolVersion": "2025-11-25",
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "calendar", "version": "1"},
                "instructions": f"This calendar belongs to {grant['user']}.",
            },
            "tools/list": {"tools": TOOLS},
            "tools/call": {"content": [{"type": "text", "text": f"{tool} {grant['user']}"}]},
        }.get(method)
        body = {"result": result} if result else {"error": {"code": -32601, "message": "no"}}
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], **body})
