"""API keys and webhooks' addresses. Only their hashes are stored."""

import secrets
import time
from collections.abc import Collection
from dataclasses import asdict
from hashlib import sha256
from typing import Literal, TypedDict

from agent_core.context import Context
from agent_core.store import Json, Op, Store, ops
from agent_core.turn.origin import Origin

#: Each `Token`, by the hash of its secret.
TOKENS = "tokens"
Kind = Literal["key", "webhook"]
_PREFIXES = {"key": "mc-", "webhook": "mch-"}  # which agent_core/util/credentials.py knows


class Token(TypedDict):
    kind: Kind
    origin: Json  # its maker's account, and the chat that it belongs to
    through: list[str]  # the open groups that let its maker in there
    at: float
    text: str  # a key's label, or a webhook's prompt
    tools: list[str]  # a webhook's


def hash_of(secret: str) -> str:
    return sha256(secret.encode(errors="replace")).hexdigest()


def short(hashed: str) -> str:
    """The id by which people name it."""
    return hashed[:6]


def new(
    ctx: Context, kind: Kind, origin: Origin, text: str, tools: Collection[str] = ()
) -> tuple[str, Token]:
    """The secret, and what is stored."""
    return _PREFIXES[kind] + secrets.token_hex(24), Token(
        kind=kind,
        origin=asdict(origin),
        through=[*ctx.turn.through],
        at=time.time(),
        text=text,
        tools=[*tools],
    )


async def find(store: Store, kind: Kind, hashed: str) -> Token | None:
    token: Token | None = await store.space(TOKENS).get(hashed)
    return token if token and token["kind"] == kind else None


async def every(store: Store, kind: Kind) -> dict[str, Token]:
    """By hash, the oldest first."""
    found = [row async for row in store.space(TOKENS).scan() if row[1]["kind"] == kind]
    return dict(sorted(found, key=lambda row: row[1]["at"]))


def made_by(token: Token, accounts: Collection[str]) -> bool:
    return token["origin"]["account"] in accounts


async def ending(store: Store, accounts: Collection[str]) -> list[Op]:
    """The steps that end all of these accounts', so that none returns if they are let in again."""
    rows = store.space(TOKENS).scan()
    return [ops.delete(TOKENS, hashed) async for hashed, token in rows if made_by(token, accounts)]
