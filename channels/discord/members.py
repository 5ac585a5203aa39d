"""A server's members. Only live events carry a nickname and roles, and history has neither."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from channels.base import ChannelError
from channels.discord.api import Api, NoMember
from channels.transport.containers import Recent
from channels.transport.payloads import Json

MAX_LOOKUPS = 10  # for the nicknames in one stretch of history
NICKNAME_SECONDS = 3600


class Members:
    def __init__(self) -> None:
        #: By server and user: the nickname, and when to ask for it again.
        self._nicknames: Recent[tuple[str, str], tuple[str, float]] = Recent()

    def note(self, server: str, user: str, member: Json) -> None:
        expiry = time.monotonic() + NICKNAME_SECONDS
        self._nicknames[server, user] = member.get("nick") or "", expiry

    def nickname(self, server: str, user: str) -> str:
        return self._nicknames.get((server, user), ("", 0))[0]

    async def fetch(self, api: Api, server: str, user: str) -> Json:
        """Empty for someone who is no member."""
        member: Json = {}
        with suppress(NoMember):
            member = await api.call("GET", f"/guilds/{server}/members/{user}")
        self.note(server, user, member)
        return member

    async def learn_nicknames(self, api: Api, server: str, messages: Sequence[Json]) -> None:
        """Of the latest authors, as far as Discord tells. The rest go by their account's name."""

        async def learn(user: str) -> None:
            with suppress(ChannelError):
                await self.fetch(api, server, user)

        now = time.monotonic()
        authors = (message["author"] for message in reversed(messages))
        people = dict.fromkeys(author["id"] for author in authors if not author.get("bot"))
        due = [user for user in people if self._nicknames.get((server, user), ("", 0))[1] < now]
        await asyncio.gather(*map(learn, due[:MAX_LOOKUPS]))
