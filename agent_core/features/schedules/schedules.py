"""Reminders and repeating tasks. Each is one document in its person's data, and one timer."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from agent_core import entries
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, Question, job
from agent_core.features.schedules import clock, recurrence, unattended
from agent_core.features.schedules.settings import ScheduleSettings
from agent_core.privacy.label import is_private, make_private
from agent_core.store import Conflict, Json, Op, ops
from agent_core.turn.origin import Origin
from agent_core.util.text import digest, escaped, one_line

log = logging.getLogger(__name__)

SPACE = "schedules"  # a person's documents; at the top level, everybody's origins by id
FIRED = "schedules-fired"  # a reminder that has begun, kept for a turn that is resumed or retried
MAX_PROMPT = 4000
MAX_FAILURES = 3
LATE_SECONDS, MERGE_SECONDS = 60, 10
TIME = "%a %Y-%m-%d %H:%M %Z"
EDITOR = Origin.of("terminal", "owner", "editor")
UNREACHABLE = "I could not post in its chat"
DUE = "The person scheduled this earlier, and it is due. Do it now; if it is a reminder, give it."


@dataclass(slots=True)
class Schedule:
    id: str
    origin: Origin
    prompt: str
    when: str  # as the person wrote it
    rule: Json  # see `recurrence.read`
    next: float
    private: bool = False
    paused: str = ""  # why
    turn: str = ""  # the last run that began
    failed: list[str] = field(default_factory=list)  # the runs that failed since one went well

    @classmethod
    def read(cls, stored: Json) -> "Schedule":
        return replace(cls(**stored), origin=Origin.read(stored["origin"]))

    @property
    def once(self) -> bool:
        return "at" in self.rule

    @property
    def name(self) -> str:
        return self.id[:5]

    def timer(self, due: float, *, extra: bool = False) -> Op:
        data = {"id": self.id, "due": due if extra else self.next, "extra": extra}
        key = f"schedule/{self.id}{'/extra' * extra}"
        if self.origin == EDITOR:
            return entries.job(EDITOR, "scheduled", data, where="background", key=key, due=due)
        return entries.job(self.origin, "scheduled", data, key=key, due=due)


class Listed(NamedTuple):
    schedule: Schedule
    ctx: Context  # its person's, as `toggle`, `run_now` and `delete` need it
    allowed: bool  # whether that person still has access


class Schedules(Feature):
    def __init__(self, agent: Core, settings: ScheduleSettings) -> None:
        super().__init__(agent)
        self._settings, self._index = settings, agent.store.space(SPACE)
        self._adding = asyncio.Lock()  # parallel calls must not pass the limit together
        self._started = time.time()

    async def mine(self, ctx: Context) -> list[Schedule]:
        """The soonest first. A cloud model must not be shown those that are `private`."""
        found = [Schedule.read(stored) async for _, stored in ctx.space(SPACE).scan()]
        return sorted(found, key=lambda schedule: (bool(schedule.paused), schedule.next))

    async def count(self, person: str) -> int:
        """Over all of their chats."""
        return len(await self._all_of(person))

    async def everyone(
        self,
        context: Callable[[Origin], Awaitable[tuple[Context, bool]]],
        start: str = "",
        limit: int = 50,
    ) -> tuple[list[Listed], str]:
        """A page of all schedules from the id `start` on, and the next page's start or ""."""
        rows, page = await self._index.range(start, limit=limit + 1), []
        for key, origin in rows[:limit]:
            ctx, allowed = await context(Origin.read(origin))
            if stored := await ctx.space(SPACE).get(key):
                page.append(Listed(Schedule.read(stored), ctx, allowed))
        return page, rows[limit][0] if len(rows) > limit else ""

    async def add(self, ctx: Context, prompt: str, when: str) -> Schedule:
        """Its results go to `ctx.origin`, or for an editor to the owner's linked chats."""
        now, limits, prompt = time.time(), self._settings, prompt.strip()
        if ctx.turn.unattended:
            raise Problem("A background task cannot make schedules. Only the person can.")
        if not 0 < len(prompt) <= MAX_PROMPT:
            raise Problem(f"Say what to do at that time, in up to {MAX_PROMPT:,} characters.")
        key = digest(f"{ctx.turn.id} {ctx.call_id} {when} {prompt}")
        if stored := await ctx.space(SPACE).get(key):  # a crash made this call run again
            return Schedule.read(stored)
        rule = await recurrence.read(when, now, ctx.zone)
        if not (due := await recurrence.next_time(rule, now, ctx.zone)):
            raise Problem(f"That time has passed or never comes. It is {ctx.when(now, TIME)}.")
        if due > now + clock.MAX_SECONDS:
            raise Problem("That is more than 50 years away. Check the year.")
        if recurrence.shortest_gap(rule, now, ctx.zone) < (least := limits.min_schedule_seconds):
            raise Problem(f"That is too often. Leave at least {least:g} seconds between runs.")
        origin = EDITOR if ctx.room.channel == "mcp" else ctx.origin
        schedule = Schedule(key, origin, prompt, one_line(when, clock.MAX_LENGTH), rule, due)
        schedule.private = is_private(ctx, prompt)
        async with self._adding:
            if await self.count(ctx.person) >= limits.max_schedules:
                raise Problem(
                    f"The limit is {limits.max_schedules} schedules, over all of your chats. "
                    "/schedule lists those here, and `/schedule delete ID` makes room."
                )
            steps = ctx.space(SPACE).put(key, schedule), self._index.put(key, origin)
            await ctx.commit(*steps, schedule.timer(due))
        return schedule

    async def toggle(self, ctx: Context, key: str) -> Schedule:
        """Pause or resume. A reminder whose time passed meanwhile comes at once."""

        async def flip(old: Schedule) -> Schedule:
            if not old.paused:
                return replace(old, paused="on request")
            due = await recurrence.next_time(old.rule, time.time(), ctx.zone) or old.next
            return replace(old, paused="", failed=[], next=due)

        if not (schedule := await self._change(ctx, key, flip)):
            raise Problem("That schedule is gone. /schedule lists yours.")
        return schedule

    async def run_now(self, ctx: Context, key: str) -> None:
        """One more run, which leaves its times as they are."""
        if stored := await ctx.space(SPACE).get(key):
            await ctx.commit(Schedule.read(stored).timer(time.time(), extra=True))

    async def delete(self, ctx: Context, key: str) -> None:
        if await ctx.space(SPACE).get(key):
            await ctx.commit(ctx.space(SPACE).delete(key), *self._unregister([key]))

    async def follow_zone(self, ctx: Context) -> None:
        """Move the person's repeating schedules, in every chat, to the zone that they now have."""

        async def move(old: Schedule) -> Schedule:
            now = time.time()
            due = old.next > now and await recurrence.next_time(old.rule, now, ctx.zone)
            return replace(old, next=due or old.next)

        for schedule in await self._all_of(ctx.person):
            there = replace(ctx, scope=ctx.scope.at(schedule.origin.room.place))
            await self._change(there, schedule.id, move)

    async def erase(self, person: str) -> None:
        await self.agent.store.commit(*self._unregister(s.id for s in await self._all_of(person)))

    async def clear(self, ctx: Context) -> None:
        await ctx.commit(*self._unregister(s.id for s in await self.mine(ctx)))

    async def redirect(self, person: str, account: str, to: Origin | None) -> list[Op]:
        """Steps that move the schedules made from an account to a direct chat, or delete them."""
        scope, steps = self.agent.scope(person), []
        for old in await self._all_of(person):
            if old.origin.account == account:
                steps.append(scope.at(old.origin.room.place).space(SPACE).delete(old.id))
                steps += self._unregister([old.id])
                if to:
                    new = replace(old, origin=to)
                    steps.append(scope.at(to.room.place).space(SPACE).put(new.id, new))
                    steps.append(self._index.put(new.id, to))
                    steps += [] if new.paused else [new.timer(new.next)]
        return steps

    async def hand_over_fired(self, person: str, account: str, leaver: str) -> list[Op]:
        """Steps that let a reminder which is running go on when its account becomes `leaver`."""
        steps = []
        for scope in await self.agent.scope(person).places():
            old, new = scope.space(FIRED), scope.of(leaver).space(FIRED)
            async for turn, stored in old.scan():
                origin = Schedule.read(stored).origin
                if origin.account == account and await self.agent.store.length(origin.lane):
                    steps += [old.delete(turn), new.put(turn, stored, clock.DAY)]
        return steps

    async def merge(self, person: str, into: str) -> None:
        """Delay the timers until the data has moved: one that fired meanwhile would be lost."""
        moved = time.time() + MERGE_SECONDS
        for found in await self._all_of(person):
            if not found.paused:
                await self.agent.store.commit(found.timer(max(found.next, moved)))

    async def job_refused(self, ctx: Context, name: str, data: Json) -> None:
        if name == "scheduled":
            await self._change(ctx, data["id"], lambda old: replace(old, paused="access ended"))

    async def before_merge(self, person: str, into: str) -> None:
        own, most = await self.count(person), self._settings.max_schedules
        if own and own + await self.count(into) > most:
            raise Problem(
                f"Together the accounts would have more than {most} schedules. Remove some with "
                "`/schedule delete ID`, then send the code again."
            )

    async def chat_unreachable(self, ctx: Context) -> None:
        """Pause the chat's schedules, whose runs nobody would read, until the person is back."""
        if active := [s for s in await self.mine(ctx) if s.origin == ctx.origin and not s.paused]:
            await ctx.prefer(unreachable=True)
        for schedule in active:
            await self._change(ctx, schedule.id, lambda old: replace(old, paused=UNREACHABLE))

    async def before_turn(self, ctx: Context, question: Question) -> None:
        if ctx.turn.unattended or not ctx.prefs.get("unreachable"):
            return
        for schedule in await self.mine(ctx):
            if schedule.origin == ctx.origin and schedule.paused == UNREACHABLE:
                await self.toggle(ctx, schedule.id)
                ctx.turn.notes.append(
                    "Your schedules were paused while I could not post here. They go on now."
                )
        if all(s.paused != UNREACHABLE for s in await self._all_of(ctx.person)):
            await ctx.prefer(unreachable=False)

    async def _all_of(self, person: str) -> list[Schedule]:
        spaces = [scope.space(SPACE) for scope in await self.agent.scope(person).places()]
        return [Schedule.read(stored) for space in spaces async for _, stored in space.scan()]

    def _unregister(self, keys: Iterable[str]) -> Iterator[Op]:
        for key in keys:
            yield from (self._index.delete(key), ops.cancel_timer(f"schedule/{key}"))

    async def _change(
        self, ctx: Context, key: str, change: Callable[[Schedule], Schedule | Awaitable[Schedule]]
    ) -> Schedule | None:
        """Update a schedule and its timer atomically, retrying if it changes meanwhile."""
        space = ctx.space(SPACE)
        while stored := await space.get(key):
            old = Schedule.read(stored)
            changed = change(old)
            if (new := changed if isinstance(changed, Schedule) else await changed) == old:
                return old
            steps = [space.expect(key, stored), space.put(key, new)]
            if new.paused:
                steps.append(ops.cancel_timer(f"schedule/{key}"))
            elif old.paused or new.next != old.next:
                steps.append(new.timer(new.next))
            with suppress(Conflict):
                await ctx.commit(*steps)
                return new
        return None

    @job
    async def scheduled(self, ctx: Context, data: Json) -> str:
        if not (schedule := await self._begin(ctx, data)):
            return ""
        if ctx.origin == EDITOR:
            await unattended.report(ctx, lambda: self._run(ctx, schedule, data["due"]))
            return ""
        return await self._run(ctx, schedule, data["due"])

    async def _begin(self, ctx: Context, data: Json) -> Schedule | None:
        """Arrange the next run, and give the schedule if this turn is the one to run it."""
        key, turn, fired = data["id"], ctx.turn.id, ctx.space(FIRED)

        async def advance(old: Schedule) -> Schedule:
            if old.paused or old.next != data["due"] or data["extra"]:
                return old
            due = await recurrence.next_time(old.rule, max(time.time(), old.next), ctx.zone)
            return replace(old, turn=turn, next=due or old.next)

        if stored := await fired.get(turn):
            return Schedule.read(stored)
        schedule = await self._change(ctx, key, advance)
        if schedule and (schedule.turn, schedule.next) == (turn, data["due"]):  # its last run
            gone = ctx.space(SPACE).delete(key), self._index.delete(key)
            await ctx.commit(*gone, fired.put(turn, schedule, 30 * clock.DAY))
        asked_for = data["extra"] or data.get("retried")
        return schedule if schedule and (asked_for or schedule.turn == turn) else None

    async def _run(self, ctx: Context, schedule: Schedule, due: float) -> str:
        notes = [DUE]
        if schedule.private:
            make_private(ctx)
        if due < self._started or time.time() - due > LATE_SECONDS:
            notes.append(late := f"This comes late: it was due {ctx.when(due, TIME)}.")
            ctx.turn.notes.append(late)
        try:
            text = await self.agent.answer(ctx, Question(schedule.prompt, notes=notes))
        except Problem as problem:
            raise type(problem)(await self._failed(ctx, schedule, str(problem))) from None
        except Exception:
            log.exception("A scheduled turn crashed")
            raise Problem(await self._failed(ctx, schedule, "Something went wrong.")) from None
        await self._change(ctx, schedule.id, lambda old: replace(old, failed=[]))
        return text or f"⏰ {escaped(schedule.prompt)}"

    async def _failed(self, ctx: Context, schedule: Schedule, why: str) -> str:
        """What to tell the person. It quotes the prompt, so a reminder works without a model."""

        def count(old: Schedule) -> Schedule:
            failed = sorted({*old.failed, ctx.turn.id})[:MAX_FAILURES]
            enough = len(failed) >= MAX_FAILURES and not old.once
            return replace(old, failed=failed, paused="it kept failing" if enough else old.paused)

        text = f"⏰ {escaped(schedule.prompt)}\n\nThat was due, and I could not work on it. {why}"
        if (now := await self._change(ctx, schedule.id, count)) and now.paused and not now.once:
            text += f"\n\nIt keeps failing, so it is paused. `/schedule toggle {now.name}` resumes."
        return text
