"""Confidence, curiosity and alertness, which follow from outcomes, and the stages of growth."""

import time
from dataclasses import dataclass, replace
from typing import NamedTuple

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Feature, command
from agent_core.features.schedules.clock import DAY
from agent_core.store import Json, Op
from agent_core.util.language import N_, joined, tr

SPACE = "growth"
#: Each level's resting value, and the half-life in seconds of its return to that value.
RESTING = {"confidence": (0.6, 3 * DAY), "curiosity": (0.5, 7 * DAY), "alertness": (0.2, DAY / 4)}
#: An outcome moves a level this share of the way to 1, or if negative, to 0.
MOVES = {
    "successes": {"confidence": 0.05, "alertness": -0.1},
    "failures": {"confidence": -0.12, "alertness": 0.25},
    "fixes": {"confidence": 0.1, "curiosity": 0.1},
    "novelties": {"curiosity": 0.01},
    "skills": {"curiosity": 0.3},
    "refusals": {"curiosity": -0.3},
}
MILESTONES = {
    "answers": (N_("Answers given"), (10, 100, 1000)),
    "successes": (N_("Successful actions"), (10, 100, 1000)),
    "fixes": (N_("Fixes learnt"), (1, 10, 50)),
    "skills": (N_("Skills accepted"), (1, 3, 10)),
}
#: The milestones that each needs.
STAGES = {N_("Infant"): 0, N_("Child"): 2, N_("Adolescent"): 4, N_("Adult"): 7, N_("Sage"): 10}

PROPOSING = N_("I ask you after {count} failures in a row, and I propose skills.")
HOLDING_BACK = N_("I ask you after {count} failures in a row, and I hold back proposals of skills.")


@dataclass(frozen=True)
class Mood:
    confidence: float = RESTING["confidence"][0]
    curiosity: float = RESTING["curiosity"][0]
    alertness: float = RESTING["alertness"][0]
    streak: int = 0  # failures in a row

    @property
    def patience(self) -> int:
        """After so many failures in a row, the model is told to ask the person."""
        return 2 if self.confidence < 0.4 else 4

    @property
    def warns_from(self) -> float:
        """The least weight of a lesson that gives a warning."""
        return 0.15 if self.alertness > 0.5 else 0.3

    @property
    def proposes(self) -> bool:
        return self.curiosity >= 0.25


class Day(NamedTuple):
    date: str
    confidence: float
    curiosity: float
    alertness: float
    stage: str


def _mood(stored: Json | None) -> Mood:
    if not stored:
        return Mood()
    age = max(time.time() - stored["at"], 0)
    now = {k: rest + (stored[k] - rest) * 0.5 ** (age / t) for k, (rest, t) in RESTING.items()}
    return Mood(**now, streak=stored["streak"] if age < 1800 else 0)


def _reached(counts: Json) -> int:
    return sum(counts.get(k, 0) >= n for k, (_, marks) in MILESTONES.items() for n in marks)


def _stage(counts: Json) -> str:
    return [stage for stage, needed in STAGES.items() if _reached(counts) >= needed][-1]


def _day(ctx: Context, mood: Mood, counts: Json) -> Day:
    levels = (round(level, 2) for level in (mood.confidence, mood.curiosity, mood.alertness))
    return Day._make((ctx.when(time.time(), "%Y-%m-%d"), *levels, _stage(counts)))


def _summary(mood: Mood, counts: Json) -> str:
    return tr(
        "**Stage:** {stage} (milestones: {count}); "
        "confidence {confidence:.0%}, curiosity {curiosity:.0%}, alertness {alertness:.0%}",
        stage=_stage(counts),
        count=_reached(counts),
        **{name: getattr(mood, name) for name in RESTING},
    )


async def _current(ctx: Context) -> tuple[Mood, Json]:
    stored, counts = await ctx.space(SPACE).get_many(["mood", "counts"])
    return _mood(stored), counts or {}


class Growth(Feature):
    """Kept for each person, so that nobody's failures change how another is served."""

    async def mood(self, ctx: Context) -> Mood:
        return _mood(await ctx.space(SPACE).get("mood"))

    async def after(self, ctx: Context, *outcomes: str) -> list[Op]:
        """Steps for `actions.transact` that record these outcomes, which are keys of MOVES."""
        space = ctx.space(SPACE)
        stored, counts = await space.get_many(["mood", "counts"])
        mood, counts = _mood(stored), counts or {}
        for outcome in outcomes:
            counts[outcome] = counts.get(outcome, 0) + 1
            for name, share in MOVES[outcome].items():
                level = getattr(mood, name)
                mood = replace(mood, **{name: level + share * (1 - level if share > 0 else level)})
        streak = 0 if "successes" in outcomes else mood.streak + ("failures" in outcomes)
        today = _day(ctx, mood, counts)
        return [
            space.expect("mood", stored),
            space.put("mood", vars(mood) | {"streak": streak, "at": time.time()}),
            space.add("counts", dict.fromkeys(outcomes, 1)),
            space.put(f"day {today.date}", today._asdict(), 366 * DAY),
        ]

    async def history(self, ctx: Context, days: int = 90) -> list[Day]:
        """The levels at the end of each day with an outcome, the oldest first, and today's."""
        today = _day(ctx, *await _current(ctx))
        first = ctx.when(time.time() - (days - 1) * DAY, "%Y-%m-%d")
        rows = await ctx.space(SPACE).range(f"day {first}", f"day {today.date}")
        return [*(Day(**row) for _, row in rows), today]

    async def after_turn(self, ctx: Context, question: str, answer: str) -> list[Op]:
        return [] if ctx.turn.unattended else [ctx.space(SPACE).add("counts", {"answers": 1})]

    async def merge(self, person: str, into: str) -> None:
        for scope in await self.agent.scope(person).places():
            if counts := await scope.space(SPACE).get("counts"):
                joined = scope.of(into).space(SPACE).add("counts", counts)
                await self.agent.store.commit(joined, scope.space(SPACE).delete("counts"))

    async def summary(self, ctx: Context) -> str:
        return _summary(*await _current(ctx))

    async def status(self, ctx: Context) -> str:
        if not ctx.policy.admin:
            return ""
        return tr("{summary} (see /growth)", summary=await self.summary(ctx))

    @command(
        "growth",
        "Show my stage, milestones and state with you; `reset` starts them afresh",
        personal=True,
    )
    async def growth(self, ctx: Context, arguments: str) -> str:
        if arguments.lower() == "reset":
            await ctx.commit(ctx.space(SPACE).drop())
            return tr("I am an Infant again, in a resting state. Lessons and skills are kept.")
        if arguments:
            raise Problem(tr("Send /growth, or `/growth reset` to start afresh."))
        mood, counts = await _current(ctx)
        lines = [_summary(mood, counts), ""]
        for name, (label, marks) in MILESTONES.items():
            count = int(counts.get(name, 0))
            ahead = (tr("(next milestone: {count:,})", count=n) for n in marks if n > count)
            lines.append(joined(" ", [f"- {tr(label)}: {count:,}", next(ahead, "")]))
        effects = PROPOSING if mood.proposes else HOLDING_BACK
        return "\n".join([*lines, "", tr(effects, count=mood.patience)])
