"""Shares the local owner's lessons and skills with teammates, through a shared folder."""

import asyncio
import logging
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from pydantic import Field, ValidationError

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command
from agent_core.features.extensions.skills import NAME, Skills
from agent_core.features.learning.actions import brief, scrubbed
from agent_core.features.learning.encrypted_folder import EncryptedFolder
from agent_core.features.learning.lessons import MAX_WEIGHT, RECEIVED, Lesson, Lessons
from agent_core.features.learning.settings import LearningSettings
from agent_core.features.learning.skill_offers import OFFERS, Offer
from agent_core.features.schedules.clock import DAY
from agent_core.privacy.label import is_private
from agent_core.settings import Section
from agent_core.store import Conflict, Json, Op
from agent_core.turn.origin import LOCAL_OWNER
from agent_core.turn.policy import WIDEST
from agent_core.util.files import read_text
from agent_core.util.front_matter import parse
from agent_core.util.language import joined, tr

log = logging.getLogger(__name__)

MAX_MEMBERS, MAX_LESSONS, MAX_SKILLS, MAX_SKILL_BYTES, MAX_OFFERS = 32, 40, 20, 16_000, 100
#: Seconds between syncs, until our file is rewritten anyway, and until a silent member goes.
EVERY, RENEWED, STALE = 60, 7 * DAY, 90 * DAY


class SharedLesson(Section):
    action: str
    cause: str
    fix: str
    weight: float = Field(ge=0, le=MAX_WEIGHT)
    at: float = Field(allow_inf_nan=False)
    times: int = Field(ge=1, le=10**9)


class Snapshot(Section):
    """All that one member shares now. It replaces what they shared before."""

    at: float = Field(default=0, allow_inf_nan=False)
    lessons: list[SharedLesson] = Field(default=[], max_length=MAX_LESSONS)
    skills: dict[str, str] = Field(default={}, max_length=MAX_SKILLS)


def _read(folder: EncryptedFolder, member: str) -> Snapshot | None:
    with suppress(ValidationError):
        return Snapshot.model_validate_json(folder.read(member))
    return None


def _offer(member: str, name: str, text: str) -> Offer | None:
    """Without hidden characters, so that the person reads all that the model would."""
    if len(text.encode()) > MAX_SKILL_BYTES:
        return None
    text = "".join(c for c in text if c.isprintable() or c in "\n\t")
    with suppress(Problem):
        fields = parse(text)[0]
        name = str(fields.get("name", name))
        if fields.get("description") and NAME.fullmatch(name):
            return Offer(name, text, member)
    return None


class Team(Feature):
    def __init__(
        self,
        agent: Core,
        settings: LearningSettings,
        lessons: Lessons,
        skills: Skills,
        upkeep: Callable[[str], Awaitable[Context]],
    ) -> None:
        super().__init__(agent)
        self._lessons, self._skills, self._upkeep = lessons, skills, upkeep
        self._folder, self._key = settings.team_folder, settings.team_key
        #: It names no person and survives /erase, so that an old file cannot be replayed.
        self._space = agent.store.space("team")
        self._looked_at: dict[str, object] = {}
        self._syncing, self._fault = asyncio.Lock(), ""

    async def run(self) -> None:
        while self._folder:
            with suppress(Problem):  # it is logged, and /status shows it
                await self.sync()
            await asyncio.sleep(EVERY)

    async def sync(self) -> str:
        """Send and receive now, and say how things stand. May raise Problem."""
        if not self._folder:
            return tr("Team sharing is off. MINICLAW_TEAM_FOLDER and MINICLAW_TEAM_KEY turn it on.")
        async with self._syncing:
            ctx = await self._upkeep(LOCAL_OWNER)
            try:
                folder = await asyncio.to_thread(EncryptedFolder, self._folder, self._key)
                with suppress(Conflict):  # another process of this home is doing the same
                    await self._receive(ctx, folder)
                    await self._send(ctx, folder)
            except OSError as error:
                if not self._fault:
                    log.warning("The team folder cannot be used: %s", error.strerror)
                self._fault = tr("The team folder cannot be used: {why}.", why=error.strerror)
                fix = tr("Mount it, or correct MINICLAW_TEAM_FOLDER.")
                raise Problem(joined(" ", [self._fault, fix])) from None
            self._fault = ""
            return await self.status(ctx)

    async def _send(self, ctx: Context, folder: EncryptedFolder) -> None:
        me, snapshot = await self._space.get("me"), await self._snapshot(ctx)
        if not me:
            if snapshot == Snapshot():
                return
            me = secrets.token_hex(8)
            await ctx.commit(self._space.expect("me", None), self._space.put("me", me))
        sent = await asyncio.to_thread(_read, folder, me) or Snapshot()
        snapshot.at = sent.at
        if snapshot != sent or time.time() - sent.at > RENEWED:
            snapshot.at = max(time.time(), sent.at + 0.001)
            await asyncio.to_thread(folder.write, me, snapshot.model_dump_json().encode())

    async def _snapshot(self, ctx: Context) -> Snapshot:
        """Only lessons about commands are shared: other tool calls reveal personal matters."""
        mask, snapshot = self.agent.mask, Snapshot()
        for lesson in await self._lessons.relevant(ctx, most=10_000):
            texts = {k: mask.everything(getattr(lesson, k)) for k in ("action", "cause", "fix")}
            ours = not (lesson.member or lesson.tool) and len(snapshot.lessons) < MAX_LESSONS
            if ours and not is_private(ctx, *texts.values()):
                snapshot.lessons.append(SharedLesson.model_validate(vars(lesson) | texts))
        skills = self._skills
        for skill in await skills.listing(WIDEST):
            ours = skill.path.parent.parent in (skills.folder, skills.private)
            if ours and len(snapshot.skills) < MAX_SKILLS:
                text = await asyncio.to_thread(self._shareable, skill.path)
                if text and not is_private(ctx, text):
                    snapshot.skills[skill.name] = text
        return snapshot

    def _shareable(self, path: Path) -> str:
        with suppress(Problem):
            text = read_text(path, MAX_SKILL_BYTES)
            text = self.agent.mask.everything(scrubbed(self.agent.mask, text))
            return text if len(text.encode()) <= MAX_SKILL_BYTES else ""
        return ""

    async def _receive(self, ctx: Context, folder: EncryptedFolder) -> None:
        me, heard = await self._space.get_many(["me", "heard"])
        for member in [member for member, at in (heard or {}).items() if time.time() - at > STALE]:
            heard = await self._store(ctx, member, Snapshot(), heard)
        present = await asyncio.to_thread(folder.members)
        for member, stamp in present.items():
            if member == me or self._looked_at.get(member) == stamp:
                continue
            snapshot = await asyncio.to_thread(_read, folder, member)
            known = heard or {}
            room = member in known or len(known) < MAX_MEMBERS
            if snapshot and room and snapshot.at > known.get(member, time.time() - STALE):
                heard = await self._store(ctx, member, snapshot, heard)
        self._looked_at = dict(present)

    async def _store(self, ctx: Context, member: str, snapshot: Snapshot, was: Json | None) -> Json:
        """Store it, or drop the member if it is empty and undated. Gives each member's date."""
        heard = {who: at for who, at in ((was or {}) | {member: snapshot.at}).items() if at}
        lessons, mask = ctx.space(RECEIVED), self.agent.mask
        steps = [lessons.delete(k) async for k, row in lessons.scan() if row["member"] == member]
        for shared in reversed(snapshot.lessons):  # of duplicates, the heaviest wins
            action, cause, fix = (brief(mask, t) for t in (shared.action, shared.cause, shared.fix))
            at = min(shared.at, time.time())
            lesson = Lesson(action, cause, fix, shared.weight, at, shared.times, member=member)
            steps.append(lessons.put(lesson.key, vars(lesson)))
        steps += await self._offers(ctx, member, snapshot)
        await ctx.commit(self._space.expect("heard", was), self._space.put("heard", heard), *steps)
        return heard

    async def _offers(self, ctx: Context, member: str, snapshot: Snapshot) -> list[Op]:
        space, skills = ctx.space(OFFERS), self._skills
        rows = {key: row async for key, row in space.scan()}
        old = [key for key, row in rows.items() if row.get("member") == member]
        taken = {skill.name.casefold() for skill in await skills.listing(WIDEST)}
        new = [
            space.put(offer.id, offer._asdict())
            for name, text in snapshot.skills.items()
            if (offer := _offer(member, name, text)) and offer.name.casefold() not in taken
            if offer.id in old or offer.id not in rows
        ]
        room = max(MAX_OFFERS - sum(map(bool, rows.values())) + len(old), 0)
        return [*map(space.delete, old), *new[:room]]

    async def erase(self, person: str) -> None:
        """Publish an empty snapshot, which makes teammates delete what they were sent."""
        if person == LOCAL_OWNER and self._folder and (me := await self._space.get("me")):
            with suppress(OSError):  # the next sync does it
                snapshot = Snapshot(at=time.time()).model_dump_json().encode()
                folder = await asyncio.to_thread(EncryptedFolder, self._folder, self._key)
                await asyncio.to_thread(folder.write, me, snapshot)

    async def status(self, ctx: Context) -> str:
        if not self._folder or not ctx.policy.personal:
            return ""
        heard, lessons = await self._space.get("heard") or {}, await ctx.space(RECEIVED).count()
        return tr(self._fault) or tr(
            "**Teammates:** {count}; lessons from them: {lessons}",
            count=len(heard),
            lessons=lessons,
        )

    @command("team", "Exchange lessons and skills with the team now", owner=True, private=True)
    async def team(self, ctx: Context, arguments: str) -> str:
        if not ctx.policy.personal:
            raise Problem(
                tr("Sharing is the local owner's. Use the terminal, or /link this account.")
            )
        return await self.sync()
