"""The admin token, and the tickets and session tokens signed with it. Changing it voids them all.

Each has an id, which a session keeps when its token is renewed. The store lists the revoked ids:
of tickets that were used, and of sessions that signed out.
"""

import hmac
import re
import secrets
import time
from contextlib import suppress
from typing import Literal

from agent_core.store import Conflict, Op, Store, ops
from agent_core.util.kept_secret import kept_secret
from gateway.config.settings import TOKEN_FILE, Settings

REVOKED = "spent-passes"
#: Lifetimes. A ticket starts one session, and is short-lived since its link stays in the history.
SECONDS = {"ticket": 15 * 60, "session": 30 * 86400}
Kind = Literal["ticket", "session"]


def admin_token(settings: Settings) -> str:
    return settings.admin_token or kept_secret(settings.home / TOKEN_FILE, "MINICLAW_ADMIN_TOKEN")


def same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _signed(token: str, kind: Kind, expires: int, id: str) -> str:
    signature = hmac.digest(token.encode(), f"{kind} {expires} {id}".encode(), "sha256")
    return f"{expires}.{id}.{signature[:20].hex()}"


def new_id() -> str:
    return secrets.token_hex(12)


def issue(token: str, kind: Kind, id: str = "") -> str:
    return _signed(token, kind, int(time.time()) + SECONDS[kind], id or new_id())


def _id_of(token: str, kind: Kind, given: str) -> str:
    """The id of a signed token that is genuine and has not expired, or ""."""
    if not (parts := re.match(r"([0-9]{10})\.([0-9a-f]+)", given)):
        return ""
    expires, id = int(parts[1]), parts[2]
    return id if expires > time.time() and same(given, _signed(token, kind, expires, id)) else ""


def revoke(kind: Kind, id: str) -> Op:
    # A day longer than the token lasts, for processes whose clocks differ.
    return ops.put(REVOKED, id, kind, SECONDS[kind] + 86400)


async def session_id(store: Store, token: str, bearer: str, ticket: str) -> str:
    """The id of the session that a request continues or starts, or "" if it is not signed in."""
    if same(bearer, token):
        return new_id()
    if (id := _id_of(token, "session", bearer)) and not await store.space(REVOKED).get(id):
        return id
    if id := _id_of(token, "ticket", ticket):
        with suppress(Conflict):
            await store.commit(ops.expect(REVOKED, id, None), revoke("ticket", id))
            return new_id()
    return ""
