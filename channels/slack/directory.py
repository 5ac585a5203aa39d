"""People's names, time zones and languages, and the workspaces that they belong to."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from channels.base import ChannelError
from channels.slack.api import Api
from channels.transport.containers import Recent
from channels.transport.limiter import RateLimiter

LOOK_UPS = 80  # a minute, for names; the rest of Slack's 100 is kept for workspaces
SPARE_LOOK_UPS = 40  # of those, for people who are only overheard
PAUSE = 60  # seconds before such a person's failed look-up is made again


class LookUp(NamedTuple):
    began: float
    task: asyncio.Task[None]


class Directory:
    def __init__(self, api: Api) -> None:
        self._api = api
        self.names: Recent[str, str] = Recent()
        self.teams: Recent[str, list[str]] = Recent()
        self.zones: Recent[str, str] = Recent()
        self.languages: Recent[str, str] = Recent()
        self._look_ups: Recent[str, LookUp] = Recent()
        self._limiter = RateLimiter(LOOK_UPS)

    def close(self) -> None:
        for look_up in self._look_ups.values():
            look_up.task.cancel()

    def ask(self, users: Iterable[str], *, overheard: bool = False) -> None:
        """Begin to look up those who are unknown, as far as the allowance goes."""
        for user in users:
            if user in self.names:
                continue
            last, now = self._look_ups.get(user), monotonic()
            if last and (not last.task.done() or (overheard and now < last.began + PAUSE)):
                continue
            if self._limiter.used() < (SPARE_LOOK_UPS if overheard else LOOK_UPS):
                self._limiter.record()
                self._look_ups[user] = LookUp(now, asyncio.create_task(self._try_once(user)))

    async def wait(self, users: Iterable[str], seconds: float = 1) -> None:
        """Until their look-ups end or are `seconds` old. An event is due within 3 s."""
        look_ups = filter(None, map(self._look_ups.get, users))
        running = {task: began for began, task in look_ups if not task.done()}
        if running and (left := max(running.values()) + seconds - monotonic()) > 0:
            await asyncio.wait(running, timeout=left)

    async def learn_teams(self, user: str) -> None:
        """It retries until Slack answers or refuses, so that no member is shut out."""
        if user not in self.teams:
            await self._api.within(None, lambda: self._look_up(user))

    async def _try_once(self, user: str) -> None:
        with suppress(ChannelError):
            await self._look_up(user)

    async def _look_up(self, user: str) -> None:
        about = (await self._api.get("users.info", user=user, include_locale="true"))["user"]
        profile, others = about.get("profile", {}), about.get("enterprise_user", {})
        self.names[user] = profile.get("display_name") or profile.get("real_name", "")
        self.zones[user] = about.get("tz") or ""
        self.languages[user] = about.get("locale") or ""
        self.teams[user] = [t for t in (about.get("team_id"), *others.get("teams", ())) if t]
