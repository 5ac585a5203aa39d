"""Keeps failed commands and tool calls with their cause and fix, and warns of similar ones."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command
from agent_core.features.learning import actions
from agent_core.features.learning.actions import brief, similarity, transact, words_in
from agent_core.features.learning.growth import Growth
from agent_core.features.schedules.clock import DAY
from agent_core.features.tools.shell import CommandResult
from agent_core.privacy.label import is_private, make_private
from agent_core.store import Op, Space
from agent_core.store.base import LAST
from agent_core.tool import Call, Result
from agent_core.turn.events import Activity
from agent_core.util.language import N_, english, plural, tr
from agent_core.util.text import as_data, digest, escaped, one_line

OWN, RECEIVED, REPAIRS = "lessons", "team-lessons", "repairs"
MAX_LESSONS, MAX_PER_PROGRAM, MAX_LISTED = 200, 20, 20
HALF_LIFE, MAX_WEIGHT = 30 * DAY, 8
MIN_SIMILARITY, MAX_WARNINGS = 0.6, 3
REPAIR_SECONDS, REPAIR_STEPS = 1800, 4  # how long after a failure a success may be its fix
NO_SUCH = N_("No lesson has that id. /lessons lists them.")


@dataclass(frozen=True)
class Lesson:
    action: str
    cause: str
    fix: str = ""
    weight: float = 1  # as of `at`; failures raise it, and successes and time lower it
    at: float = 0
    times: int = 1
    taught: bool = False  # the fix was given by hand, and no guess replaces it
    tool: bool = False  # a tool call, not a command
    private: bool = False
    member: str = ""  # of the team, if it was received
    project: str = ""  # where it applies; "" is everywhere

    @property
    def id(self) -> str:
        where = self.project and f" in {self.project}"
        return digest(f"{self.member} {self.private} {self.action}{where}")[:8]

    @property
    def key(self) -> str:
        """It starts with the program's digest, so that similar actions are one short range."""
        return f"{digest(actions.program_of(self.action))} {self.id}"

    @property
    def weight_now(self) -> float:
        return float(self.weight * 0.5 ** (max(time.time() - self.at, 0) / HALF_LIFE))

    @property
    def line(self) -> str:
        """Plain text. It quotes a program's output, so a model gets it through `as_data`."""
        return tr(
            "{id} (weight {weight:.1f}): {failure} Cause: {cause} Fix: {fix}",
            id=self.id,
            weight=self.weight_now,
            failure=self._failure(),
            cause=tr(self.cause),  # it may be our own words, such as "No output."
            fix=self.fix or tr("not known yet"),
        )

    def _failure(self) -> str:
        times, action = self.times, self.action
        if self.member:
            return plural(
                "{action} failed once for a teammate.",
                "{action} failed {count} times for a teammate.",
                times,
                action=action,
            )
        if self.project:
            return plural(
                "{action} failed once in {project}.",
                "{action} failed {count} times in {project}.",
                times,
                action=action,
                project=self.project,
            )
        return plural(
            "{action} failed once.", "{action} failed {count} times.", times, action=action
        )

    def with_weight(self, weight: float) -> "Lesson":
        return replace(self, weight=min(weight, MAX_WEIGHT), at=time.time())


class _LastFailure(NamedTuple):
    """The latest failure, and what has succeeded since."""

    key: str
    at: float
    since: list[str]
    turn: str = ""  # in which it failed


def _space(ctx: Context, lesson: Lesson) -> Space:
    return ctx.space(RECEIVED if lesson.member else OWN)


def _put(ctx: Context, lesson: Lesson) -> Op:
    return _space(ctx, lesson).put(lesson.key, vars(lesson))


def _heaviest(lessons: list[Lesson]) -> list[Lesson]:
    return sorted(lessons, key=lambda lesson: -lesson.weight_now)


class Lessons(Feature):
    def __init__(self, agent: Core, growth: Growth, *, team: bool) -> None:
        super().__init__(agent)
        self._growth, self._team = growth, team

    def _spaces(self, ctx: Context) -> list[Space]:
        shares = self._team and ctx.policy.personal
        return [ctx.space(name) for name in ((OWN, RECEIVED) if shares else (OWN,))]

    async def _everything(self, ctx: Context) -> list[Lesson]:
        return [Lesson(**row) for space in self._spaces(ctx) async for _, row in space.scan()]

    async def _similar(self, ctx: Context, action: str, project: str) -> list[Lesson]:
        """Tool calls must match exactly, since unrelated paths share most of their words."""
        program, found = digest(actions.program_of(action)), []
        for space in self._spaces(ctx):
            found += await space.range(program, program + LAST)
        like = [
            Lesson(**row)
            for _, row in found
            if ctx.turn.private or not row["private"]
            if row.get("project", "") in ("", project)
            if row["action"] == action
            or (not row["tool"] and similarity(row["action"], action) >= MIN_SIMILARITY)
        ]
        return sorted(_heaviest(like), key=lambda one: one.action != action)[:MAX_WARNINGS]

    async def warning(self, ctx: Context, action: str, project: str = "") -> str:
        """What a model should know of this action, marked as data, or ""."""
        if not (like := await self._similar(ctx, brief(self.agent.mask, action), project)):
            return ""
        least = (await self._growth.mood(ctx)).warns_from
        lines = "\n".join(f"- {english(one.line)}" for one in like if one.weight_now >= least)
        return lines and as_data("lessons", f"Warning: a like action failed before.\n{lines}")

    async def relevant(
        self, ctx: Context, query: str = "", most: int = 5, project: str | None = None
    ) -> list[Lesson]:
        """Those that share words with the query, or the heaviest. By default, of any project."""
        shown = [one for one in await self._everything(ctx) if ctx.turn.private or not one.private]
        here = [one for one in shown if project is None or one.project in ("", project)]
        return _matching(here, query)[:most]

    async def record(
        self,
        ctx: Context,
        action: str,
        failure: str | None,
        *,
        tool: bool = False,
        project: str = "",
    ) -> str:
        """`failure` is its output, or None for a success. Gives advice for the model, or ""."""
        mask = self.agent.mask
        if not (action := brief(mask, action)):
            return ""
        if failure is None:
            return await transact(ctx, lambda: self._succeeded(ctx, action, project))
        cause = actions.cause_in(mask, failure)
        lesson = Lesson(
            action, cause, at=time.time(), tool=tool, private=ctx.turn.private, project=project
        )
        last = await ctx.space(REPAIRS).get(_failure_key(ctx, project)) or {}
        await transact(ctx, lambda: self._failed(ctx, lesson))
        if tool and last.get("turn") != ctx.turn.id:
            return ""  # the earlier failures of this streak were in another turn
        mood = await self._growth.mood(ctx)
        advice = f"That is {mood.streak} failures in a row. Ask the person before you try more."
        return advice if mood.streak >= mood.patience and not ctx.turn.unattended else ""

    async def _failed(self, ctx: Context, new: Lesson) -> tuple[None, list[Op]]:
        # Read the mood first, so that its guard also catches a parallel change to the lessons.
        steps = await self._growth.after(ctx, "failures")
        if stored := await ctx.space(OWN).get(new.key):
            old = Lesson(**stored)
            new = replace(old.with_weight(old.weight_now + 1), cause=new.cause, times=old.times + 1)
        else:
            steps += await self._evictions(ctx, new)
        repair = _LastFailure(new.key, time.time(), [], ctx.turn.id)._asdict()
        opened = ctx.space(REPAIRS).put(_failure_key(ctx, new.project), repair, REPAIR_SECONDS)
        return None, [*steps, _put(ctx, new), opened]

    async def _evictions(self, ctx: Context, new: Lesson) -> list[Op]:
        space, program = ctx.space(OWN), new.key.split()[0]
        rows, most = await space.range(program, program + LAST), MAX_PER_PROGRAM
        if len(rows) < most and await space.count() >= MAX_LESSONS:
            rows, most = await space.range(), MAX_LESSONS
        ranked = _heaviest([Lesson(**row) for _, row in rows])
        ranked.sort(key=lambda lesson: not lesson.taught)
        return [space.delete(lesson.key) for lesson in ranked[most - 1 :]]

    async def _succeeded(self, ctx: Context, action: str, project: str) -> tuple[str, list[Op]]:
        steps = await self._growth.after(ctx, "successes")
        changed = {
            old.key: old.with_weight(old.weight_now * (0.5 if old.action == action else 0.8))
            for old in await self._similar(ctx, action, project)
        }
        repairs, key = ctx.space(REPAIRS), _failure_key(ctx, project)
        repair = (stored := await repairs.get(key)) and _LastFailure(**stored)
        fresh = repair and time.time() - repair.at < REPAIR_SECONDS
        if fresh and (row := await ctx.space(OWN).get(repair.key)):
            lesson = changed.get(repair.key) or Lesson(**row)
            if not lesson.taught and (fix := _fix(lesson, action, repair.since)):
                changed[repair.key] = replace(lesson, fix=one_line(fix, actions.LINE))
                if not lesson.fix:
                    steps = [steps[0], *await self._growth.after(ctx, "successes", "fixes")]
            if action == lesson.action or len(repair.since) >= REPAIR_STEPS:
                steps.append(repairs.delete(key))
            elif not actions.is_read_only(action):
                longer = repair._replace(since=[*repair.since, action])
                steps.append(repairs.put(key, longer._asdict(), REPAIR_SECONDS))
        return "", [*steps, *(_put(ctx, lesson) for lesson in changed.values())]

    async def _named(self, ctx: Context, name: str) -> Lesson | None:
        wanted = name.lower().lstrip("#")
        return next((one for one in await self._everything(ctx) if one.id == wanted), None)

    async def teach(self, ctx: Context, action: str, fix: str, project: str = "") -> Lesson:
        """Set the fix of a lesson, named by its id or action. An unknown action adds a lesson."""
        action, fix = brief(self.agent.mask, action), brief(self.agent.mask, fix)
        new = Lesson(action, N_("Not given."), private=ctx.turn.private, project=project)
        stored = await ctx.space(OWN).get(new.key)
        old = await self._named(ctx, action)
        if not old or (old.private and not ctx.turn.private):
            if not stored and " " not in action:  # a lone word may be a mistyped id
                raise Problem(tr(NO_SUCH))
            old = Lesson(**stored) if stored else new
        lesson = replace(old, fix=fix, taught=True, member="", private=ctx.turn.private)
        lesson = lesson.with_weight(max(old.weight_now, 1))

        async def plan() -> tuple[Lesson, list[Op]]:
            steps = [] if old.fix else await self._growth.after(ctx, "fixes")
            if not await ctx.space(OWN).get(lesson.key):
                steps += await self._evictions(ctx, lesson)
            return lesson, [*steps, _space(ctx, old).delete(old.key), _put(ctx, lesson)]

        return await transact(ctx, plan)

    async def forget(self, ctx: Context, name: str) -> None:
        """Remove the lesson of this id, or "all"."""
        if name.lower() == "all":
            await ctx.commit(*(ctx.space(space).drop() for space in (OWN, RECEIVED, REPAIRS)))
        elif lesson := await self._named(ctx, name):
            await ctx.commit(_space(ctx, lesson).delete(lesson.key))
        else:
            raise Problem(tr(NO_SUCH))

    async def before_tool(self, ctx: Context, call: Call) -> None:
        if not ctx.depth and await self.warning(ctx, actions.action_of(call)):
            text = tr("Running {tool}, though a like call failed before", tool=call.name)
            ctx.chat.emit(Activity(text))

    async def after_tool(self, ctx: Context, call: Call, result: Result) -> None:
        if result.up_to_the_person:
            return
        if isinstance(result, CommandResult):
            action, project, tool = result.command, result.project, False
        elif call.name != "bash" and (ctx.turn.state or ctx.depth):
            action, project, tool = actions.action_of(call), "", True
        else:
            return  # a refused command, or a call that our own model did not make
        warning = await self.warning(ctx, action, project) if result.is_error or not tool else ""
        failure = result.text if result.is_error else None
        advice = await self.record(ctx, action, failure, tool=tool, project=project)
        result.note = "\n".join(filter(None, [result.note, warning, advice]))

    @command(
        "lessons",
        "List what I learnt from failures; also `fix ID text` and `forget ID`",
        personal=True,
    )
    async def lessons(self, ctx: Context, arguments: str) -> str:
        verb, name, fix = [*arguments.split(None, 2), "", "", ""][:3]
        if verb.lower() == "forget":
            await self.forget(ctx, name)
            return tr("Forgotten.")
        if verb.lower() == "fix":
            if not (lesson := await self._named(ctx, name)) or not fix:
                raise Problem(tr("Send `/lessons fix`, an id from /lessons, and then the fix."))
            if lesson.private or is_private(ctx, fix):
                make_private(ctx, quietly=True)
            return _shown(await self.teach(ctx, lesson.id, fix))
        if not (found := _matching(await self._everything(ctx), arguments)):
            return tr("No lesson matches that.") if arguments else tr("There are no lessons yet.")
        lines = [*map(_shown, found[:MAX_LISTED])]
        if (more := len(found) - MAX_LISTED) > 0:
            lines.append("- " + tr("and {count} more. Add a word to narrow the list.", count=more))
        return "\n".join(lines)

    async def status(self, ctx: Context) -> str:
        count = sum([await space.count() for space in self._spaces(ctx)])
        return tr("**Lessons:** {count}", count=count) if count else ""


def _failure_key(ctx: Context, project: str) -> str:
    """Private turns have their own, so their actions never become a fix that the cloud sees."""
    return ("local" if ctx.turn.private else "open") + project


def _fix(lesson: Lesson, success: str, since: list[str]) -> str:
    if success == lesson.action:
        return f"it worked after: {'; '.join(since)}" if since else ""
    corrected = not lesson.fix and actions.corrects(success, lesson.action, lesson.cause)
    return f"this worked next: {success}" if corrected else ""


def _matching(lessons: list[Lesson], query: str) -> list[Lesson]:
    if not (words := words_in(query[:1000])):
        return _heaviest(lessons)
    scored = [(len(words & words_in(f"{x.action} {x.cause} {x.fix}")), x) for x in lessons]
    return [x for score, x in sorted(scored, key=lambda p: (-p[0], -p[1].weight_now)) if score]


def _shown(lesson: Lesson) -> str:
    """A private lesson is tagged, so that a reply which quotes it is private too."""
    return escaped(f"- {lesson.line}{' [@local]' * lesson.private}")
