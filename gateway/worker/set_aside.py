"""Work that was given up. It waits in the dashboard, where an owner can have it tried again."""

import logging
import time
from dataclasses import replace
from typing import Any, NotRequired, TypedDict

from agent_core import audit, entries
from agent_core.context import Context
from agent_core.entries import Entry
from agent_core.errors import Problem
from agent_core.feature import Core, Feature
from agent_core.privacy.label import is_marked
from agent_core.store import Op, ops
from agent_core.turn.origin import Origin
from agent_core.util.language import english, joined, tr
from gateway.identity.people import People
from gateway.worker.lease import Lease
from gateway.worker.stops import STOPS

log = logging.getLogger(__name__)

#: Each `GivenUp`, by time.
SET_ASIDE = "set_aside"
KEPT_SECONDS = 30 * 86400


class GivenUp(TypedDict):
    at: float
    person: str
    reason: str
    lane: str
    route: str
    entries: list[Entry]
    private: NotRequired[bool]
    reply: NotRequired[Any]  # the `Progress` of one that was ready


def set_aside(ctx: Context, lease: Lease, reason: str) -> list[Op]:
    log.error("A message was set aside. %s", reason)
    now, progress, given_up = time.time(), lease.progress, lease.entries
    lane, route = lease.claim.lane, lease.claim.route
    record = GivenUp(
        at=now, person=ctx.person, reason=english(reason), lane=lane, route=route, entries=given_up
    )
    record["private"] = progress.private
    if progress.text is not None:
        record["reply"] = replace(progress, entries=1, preview=None, failures=0, suspected=False)
    steps = [ops.put(SET_ASIDE, f"{audit.key_at(now)}-{ctx.turn.id}", record, KEPT_SECONDS)]
    if given_up[0]["kind"] != "notice" and given_up[0].get("name") != "alert":
        text = tr(
            "A message from {account} is set aside in the dashboard.", account=ctx.actor.account
        )
        steps.append(entries.alert("set aside", joined(" ", [text, reason])))
    return steps


class SetAside(Feature):
    def __init__(self, agent: Core, people: People) -> None:
        super().__init__(agent)
        self._people = people

    def hides(self, record: GivenUp) -> bool:
        """Whether it is private. Format 1 did not say: it may be, if there is a local model."""
        texts = (entry.get("text", "") for entry in record["entries"])
        said = record.get("private", bool(self.agent.settings.local_model))
        return said or is_marked(self.agent.settings.private_patterns, *texts)

    async def retry(self, ctx: Context, key: str) -> None:
        """A reply that was ready is posted from where it broke off. Anything else runs again."""
        space = self.agent.store.space(SET_ASIDE)
        if not (record := await space.get(key)):
            return
        again, origin = record["entries"], Origin.read(record["entries"][0]["origin"])
        if (await self._people.record(origin.account))["person"] != record["person"]:
            raise Problem("That account was unlinked since, so this is no longer its. Discard it.")
        fresh = {"at": time.time(), "private": self.hides(record), "retried": True}
        fresh["last_stop"] = await self.agent.store.space(STOPS).get(origin.lane)
        if reply := record.get("reply"):
            again = [again[0] | {"progress": reply}]
        elif again[0]["kind"] == "job":
            fresh["data"] = again[0]["data"] | {"retried": True}
        await ctx.commit(
            space.expect(key, record),
            space.delete(key),
            *(ops.enqueue(record["lane"], record["route"], entry | fresh) for entry in again),
            audit.record(ctx, "admin", "retry a message"),
        )

    async def _of(self, person: str) -> dict[str, GivenUp]:
        records = self.agent.store.space(SET_ASIDE).scan()
        return {key: record async for key, record in records if record["person"] == person}

    async def erase(self, person: str) -> None:
        await self.agent.store.commit(
            *(ops.delete(SET_ASIDE, key) for key in await self._of(person))
        )

    async def clear(self, ctx: Context) -> None:
        for key, record in (await self._of(ctx.person)).items():
            if Origin.read(record["entries"][0]["origin"]).room.place == ctx.room.place:
                await self.agent.store.commit(ops.delete(SET_ASIDE, key))

    async def merge(self, person: str, into: str) -> None:
        for key, record in (await self._of(person)).items():
            moved = ops.put(SET_ASIDE, key, record | {"person": into}, KEPT_SECONDS)
            await self.agent.store.commit(moved)
