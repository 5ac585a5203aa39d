"""What a call and a webhook's delivery both go through: who it is for, its size and its rate."""

import asyncio
from contextlib import suppress

from aiohttp import web

from agent_core.context import Context
from agent_core.store import Conflict, Op
from agent_core.turn.origin import Origin
from gateway.api.errors import ApiError
from gateway.identity import tokens
from gateway.inbound import rates
from gateway.inbound.reading import Refused
from gateway.runtime import Gateway

BODY_SECONDS, STORE_SECONDS = 60, 10


async def maker_of(gateway: Gateway, kind: tokens.Kind, hashed: str) -> Context | None:
    """As in the chat where the token was made. None if it has ended, or they have no access."""
    async with asyncio.timeout(STORE_SECONDS):
        if not (token := await tokens.find(gateway.store, kind, hashed)):
            return None
        origin = Origin.read(token["origin"])
        ctx, allowed = await gateway.contexts.of(origin, through=token["through"])
    ctx.rights.depend_on(tokens.TOKENS, hashed, token)
    return ctx if allowed else None


async def body_of(request: web.BaseRequest, most: int) -> bytes:
    try:
        if (request.content_length or 0) <= most:
            with suppress(web.HTTPRequestEntityTooLarge):
                async with asyncio.timeout(BODY_SECONDS):
                    return await request.clone(client_max_size=most + 1).read()
    except TimeoutError:
        raise ApiError(408, "too_slow", f"Send the body within {BODY_SECONDS} seconds.") from None
    except web.RequestPayloadError:
        raise ApiError(400, "unreadable", "The body is not encoded as its headers say.") from None
    raise ApiError(413, "request_too_large", f"The body can have at most {most:,} bytes.")


async def count(gateway: Gateway, whose: str, limit: int, *steps: Op) -> None:
    """Commit `steps` with one more request of this minute. Raises Conflict if their guards fail."""
    while True:
        counted: list[Op] = []
        try:
            async with asyncio.timeout(STORE_SECONDS):
                await rates.count(gateway.agent, limit, whose, "", 0, False, counted)
                return await gateway.store.commit(*steps, *counted)
        except Refused:
            why = f"That is more than {limit} in a minute. Wait a minute."
            raise ApiError(429, "rate_limit_exceeded", why, wait=60) from None
        except Conflict as conflict:
            if conflict.guard not in counted:
                raise
