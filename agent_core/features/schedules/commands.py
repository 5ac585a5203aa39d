"""How people and the model reach schedules: the tools, /schedule and /timezone."""

import time
from difflib import get_close_matches
from typing import Literal

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command
from agent_core.features.memory.tokenizer import terms
from agent_core.features.schedules import clock, heartbeat, recurrence
from agent_core.features.schedules.schedules import TIME, Schedule, Schedules
from agent_core.features.schedules.zones import zone_named
from agent_core.tool import tool
from agent_core.turn.origin import LOCAL_OWNER
from agent_core.util.text import escaped, one_line

USAGE = (
    "Ask me in plain words, or add one with `/schedule add every 2h | drink water`. "
    "`/schedule toggle ID`, `run ID` and `delete ID` manage them."
)
ACTIONS = ("list", "toggle", "pause", "resume", "run", "delete")
ASSUMED_ZONE = "I took your time zone to be {}. /timezone sets your own."


def describe(ctx: Context, schedule: Schedule) -> str:
    due = ctx.when(schedule.next, TIME)
    state = f"paused ({schedule.paused})" if schedule.paused else f"next run {due}"
    when = "once" if schedule.once else escaped(schedule.when)
    return f"`{schedule.name}` {escaped(one_line(schedule.prompt, 80))} ({when}): {state}"


def _select(mine: list[Schedule], name: str, action: str) -> list[Schedule]:
    """By ID, by whole words of one prompt, or all."""
    name = name.strip("`'\". ").casefold()
    if name in ("all", "everything") and action in ("delete", "pause", "resume"):
        return mine
    found = [s for s in mine if name in (s.name, s.id)]
    if not found and not name.isdigit() and (words := set(terms(name))):
        found = [s for s in mine if name in s.prompt.casefold() and words <= set(terms(s.prompt))]
    if not found:
        raise Problem("No schedule matches that. Give an ID that /schedule lists.")
    if found[1:]:
        lines = (f"- `{s.name}` {escaped(one_line(s.prompt, 80))}" for s in found)
        raise Problem("\n".join(["Several schedules match that. Give one ID:", "", *lines]))
    return found


class ScheduleCommands(Feature):
    def __init__(self, agent: Core, schedules: Schedules) -> None:
        super().__init__(agent)
        self._schedules = schedules

    @tool(repeatable=True, trusted=True, offline=True)
    async def schedule(self, ctx: Context, prompt: str, when: str) -> str:
        """Run `prompt` in this chat later, as a reminder or task. `when`: `in 90s`, `every 2h`,
        an ISO time, a cron line or an RRULE, in the person's time zone."""
        schedule = await self._schedules.add(ctx, prompt, when)
        chosen = ctx.prefs.get("timezone") or (ctx.person == LOCAL_OWNER and ctx.settings.timezone)
        if not chosen and not clock.is_elapsed(when):
            ctx.turn.notes.append(ASSUMED_ZONE.format(escaped(str(ctx.zone))))
        repeats = "once" if schedule.once else f"repeating {escaped(schedule.when)}"
        later = await recurrence.upcoming(schedule.rule, schedule.next, ctx.zone, 2)
        runs = ", then ".join(ctx.when(due, TIME) for due in [schedule.next, *later])
        return (
            f"Scheduled as `{schedule.name}`: “{escaped(one_line(schedule.prompt, 200))}”, "
            f"{repeats}. Next run: {runs}."
        )

    @tool(rare=True, repeatable=True, offline=True)
    async def schedules(
        self, ctx: Context, action: Literal["list", "delete", "pause", "resume"], id: str = ""
    ) -> str:
        """List this person's schedules and reminders, or delete (cancel), pause or resume one."""
        if action == "resume" and ctx.turn.unattended:
            raise Problem("A background task cannot resume a schedule. Only the person can.")
        mine = [s for s in await self._schedules.mine(ctx) if ctx.turn.private or not s.private]
        return await self._manage(ctx, mine, action, id)

    @command("schedule", "Reminders and repeating tasks: list, add, toggle, run, delete")
    async def schedule_command(self, ctx: Context, arguments: str) -> str:
        action, rest, *_ = [*arguments.split(maxsplit=1), "", ""]
        action = action.lower() or "list"
        action = "delete" if action in ("remove", "cancel") else action
        if action in ACTIONS:
            mine = await self._schedules.mine(ctx)
            text = await self._manage(ctx, mine, action, rest)
            if action != "list":
                return text
            if not ctx.room.group and (more := await self._schedules.count(ctx.person) - len(mine)):
                text += f"\n\nYou have {more} in groups. Send /schedule there to see them."
            return f"{text}\n\n{USAGE}"
        line = rest if action == "add" else arguments
        when, bar, prompt = line.partition("|")
        try:
            if not (bar and recurrence.is_rule(when)):
                when, prompt = clock.split(line, time.time(), ctx.zone)
        except Problem as problem:
            near = action != "add" and get_close_matches(action, [*ACTIONS, "add"], 1, 0.65)
            why = f"Did you mean `/schedule {near[0]}`?" if near else problem
            raise Problem(USAGE if action == "help" else f"{why}\n\n{USAGE}") from None
        return await self.schedule(ctx, prompt, when.strip())

    async def _manage(self, ctx: Context, mine: list[Schedule], action: str, name: str) -> str:
        if action == "list":
            lines = [f"- {describe(ctx, s)}" for s in mine]
        else:
            lines = [await self._apply(ctx, s, action) for s in _select(mine, name, action)]
        return ("\n" if action == "list" else "\n\n").join(lines) or "Nothing is scheduled here."

    async def _apply(self, ctx: Context, schedule: Schedule, action: str) -> str:
        named = f"`{schedule.name}` “{escaped(one_line(schedule.prompt, 200))}”"
        if action == "delete":
            await self._schedules.delete(ctx, schedule.id)
            return f"Deleted {named} ({escaped(schedule.when)})."
        if action == "run":
            await self._schedules.run_now(ctx, schedule.id)
            return f"Running {named} now, in the chat where it was made."
        if action == "toggle" or (action == "resume") == bool(schedule.paused):
            schedule = await self._schedules.toggle(ctx, schedule.id)
        return describe(ctx, schedule)

    @command("timezone", "Show or set your time zone, such as Europe/Berlin", repeatable=True)
    async def timezone(self, ctx: Context, arguments: str) -> str:
        if arguments:
            await ctx.prefer(timezone=await zone_named(arguments, "/timezone "))
            await self._schedules.follow_zone(ctx)
            if ctx.person == LOCAL_OWNER:
                await ctx.commit(heartbeat.rearrange())
        now = f"Your time zone is {escaped(str(ctx.zone))}, where it is {ctx.when(time.time())}."
        if not arguments:
            return f"{now} Change it like this: `/timezone Europe/Berlin`."
        return f"{now} Repeating schedules follow it, and single reminders keep their moment."
