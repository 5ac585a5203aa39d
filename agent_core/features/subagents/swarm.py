"""/swarm: a coordinator has researchers, a coder and a reviewer work in one shared folder."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from agent_core import entries
from agent_core.billing.ledger import Ledger
from agent_core.catalog import AUTO, LOCAL
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command, job
from agent_core.features.routing.router import Router
from agent_core.features.schedules.settings import ScheduleSettings
from agent_core.features.subagents.delegation import READ, WEB, WRITE, Role, SubAgents
from agent_core.features.tool_limits import permit_as
from agent_core.features.tools.search import NO_MATCH
from agent_core.features.tools.workspace import Workspaces
from agent_core.privacy.label import is_private, make_private, screen
from agent_core.store import Conflict, Json, ops
from agent_core.tool import Call
from agent_core.turn.events import Activity
from agent_core.util.language import N_, english, joined, tr, translations
from agent_core.util.text import as_data, clip, encodable, fenced, json_in

#: By "ID" the task, by "ID STEP" each result: {text, failed, usage, private, translations}, and
#: by "report ID" {text, model}, which is emptied once it has been added to the conversation.
SPACE = "swarms"
KEPT_SECONDS = 7 * 86400
MAX_TASK, MAX_RESEARCHERS, STEP_SECONDS = 20_000, 3, 900
MAX_SENT, MAX_SENT_BYTES = 5, 2**20  # files, and bytes in each
COORDINATOR = (
    "You plan a task for a small team. Use only the members that it needs. Reply with JSON alone: "
    f'{{"research": [up to {MAX_RESEARCHERS} independent questions], "code": "what the coder '
    'builds, or empty", "code_needs_research": true or false, "review": true or false}'
)
RESEARCHER = Role(
    "researcher",
    "",
    "You are a team's researcher. Answer your question briefly, with sources. Say what is unsure.",
    (*READ, *WEB),
)
CODER = Role(
    "coder",
    "",
    "You are a team's coder. Write the files in the shared folder, which is your working "
    "directory. Run them to check them. Then say briefly what you made and what is left.",
    (*WRITE, "bash"),
    rounds=25,
)
REVIEWER = Role(
    "reviewer",
    "",
    "You are a team's reviewer. Read the files in the shared folder and judge the work against "
    "the task. List what must change. End with a line that says only APPROVED or CHANGES NEEDED.",
    READ,
)

STEPS = {
    "plan": N_("plan"),
    RESEARCHER.name: N_("researcher {number}"),
    CODER.name: N_("coder {number}"),
    REVIEWER.name: N_("reviewer {number}"),
}


class Step(NamedTuple):
    kind: str  # a key of STEPS
    number: int = 0

    @property
    def key(self) -> str:
        return f"{self.kind} {self.number}" if self.number else self.kind

    @property
    def label(self) -> str:
        return tr(STEPS[self.kind], number=self.number)


def read_plan(reply: str, task: str) -> tuple[list[str], str, bool, bool]:
    """The questions, what to build, whether that waits for the answers, and whether to review."""
    plan = json_in(reply, "research", "code")
    asked = plan.get("research") or []
    questions = [encodable(str(q)) for q in (asked if isinstance(asked, list) else [asked])]
    if (code := encodable(str(plan.get("code") or ""))) or questions:
        waits, review = (bool(plan.get(k, True)) for k in ("code_needs_research", "review"))
        return questions[:MAX_RESEARCHERS], code, waits, review
    return [task], task, True, True


def approves(review: str) -> bool:
    verdicts = re.findall(r"(?im)^[^\w\n]{0,5}(?:verdict\W{1,5})?(approved|changes needed)", review)
    return bool(verdicts) and verdicts[-1].lower() == "approved"


async def _in_parallel(members: list[Coroutine[Any, Any, str]]) -> list[str]:
    tasks = [asyncio.create_task(member) for member in members]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Swarm:
    """One swarm. Each step's result is stored, so that a restart does not pay for it again."""

    def __init__(self, ctx: Context, agents: SubAgents, key: str, task: str) -> None:
        self._agents, self._agent = agents, agents.agent
        self.ctx, self._key, self._task = replace(ctx, folder=f"swarms/{key[:8]}"), key, task
        self._progress: dict[Step, str] = {}
        self.results: dict[str, Json] = {}
        self._files: list[str] = []

    async def resume(self) -> None:
        turn, start = self.ctx.turn, f"{self._key} "
        for key, result in await self.ctx.space(SPACE).range(start, f"{self._key}!"):
            self.results[key.removeprefix(start)] = result
            turn.usage = max(turn.usage, result["usage"], key=lambda usage: usage.get("calls", 0))
            if result["private"]:
                make_private(self.ctx)

    def _show(self, step: Step, mark: str) -> None:
        self._progress[step] = mark
        lines = (joined(" ", [mark, step.label]) for step, mark in self._progress.items())
        self.ctx.chat.emit(Activity(joined("\n", [tr("The swarm is working"), *lines])))

    async def _step(self, step: Step, work: Callable[[], Awaitable[str]]) -> str:
        """Run a step unless its result is stored. Gives its text, or "" if it failed."""
        ctx, name = self.ctx, step.key
        if name not in self.results:
            self._show(step, "…")
            try:
                async with asyncio.timeout(STEP_SECONDS):
                    result: Json = {"text": await work(), "failed": False}
            except (Problem, TimeoutError) as problem:
                why = problem.args[0] if isinstance(problem, Problem) else tr("It ran out of time.")
                result = {"text": english(why), "translations": translations(why), "failed": True}
            result |= {"usage": ctx.turn.usage, "private": ctx.turn.private}
            self.results[name] = result
            await ctx.commit(ctx.space(SPACE).put(f"{self._key} {name}", result, KEPT_SECONDS))
        failed = self.results[name]["failed"]
        self._show(step, "✗" if failed else "✓")
        return "" if failed else str(self.results[name]["text"])

    async def _member(self, role: Role, number: int, part: str, **material: str) -> str:
        given = [as_data(name, clip(text, 12_000)) for name, text in material.items() if text]
        task = "\n\n".join([f"The team's task: {self._task}", f"Your part: {part}", *given])
        return await self._step(
            Step(role.name, number), lambda: self._agents.run_role(self.ctx, role, task)
        )

    async def work(self, revisions: int) -> None:
        ctx, task = self.ctx, self._task
        reply = await self._step(
            Step("plan"), lambda: self._agent.complete(ctx, COORDINATOR, task, model=ctx.turn.model)
        )
        questions, code, waits, reviewed = read_plan(reply, task)
        members = [self._member(RESEARCHER, n, asked) for n, asked in enumerate(questions, 1)]
        members += [self._member(CODER, 1, code)] if code and not waits else []
        said = await _in_parallel(members)
        findings = "\n\n".join(filter(None, said[: len(questions)]))
        built = "".join(said[len(questions) :])
        if code and waits:
            built = await self._member(CODER, 1, code, findings=findings)
        for number in range(1, revisions + 2) if reviewed and (built or findings) else ():
            review = await self._member(REVIEWER, number, "Review.", findings=findings, coder=built)
            if not (review and built) or approves(review) or number > revisions:
                break
            part = f"{code}\n\nThe files exist. Mend what the review found."
            built = await self._member(CODER, number + 1, part, findings=findings, review=review)
            if not built:
                break

    def _said_by(self, role: Role) -> list[str]:
        steps = [step.key for step in self._progress if step.kind == role.name]
        return [self.results[s]["text"] for s in steps if not self.results[s]["failed"]]

    async def report(self) -> str:
        ctx, reviews = self.ctx, self._said_by(REVIEWER)[-1:]
        listing = Call(self._key, "glob", {"pattern": "**/*"})
        files = await self._agent.use_tool(ctx, listing)
        if not files.is_error and files.text != NO_MATCH:
            self._files = files.text.splitlines()
        failures: dict[str, list[str]] = {}
        for step in self._progress:
            if (result := self.results[step.key])["failed"]:
                failures.setdefault(entries.text_in(result), []).append(step.label)
        failed = [f"- {', '.join(steps)}: {why}" for why, steps in failures.items()]
        approved = all(map(approves, reviews))
        sections = {
            tr("Findings"): self._said_by(RESEARCHER),
            tr("Work"): self._said_by(CODER)[-1:],
            tr("Files in `{folder}`", folder=ctx.folder): [fenced(clip(files.text, 2000))]
            * bool(self._files),
            tr("Review") if approved else tr("Review (not approved)"): reviews,
            tr("Failed"): ["\n".join(failed)] if failed else [],
        }
        parts = [p for title, texts in sections.items() if texts for p in (f"**{title}**", *texts)]
        ctx.chat.emit(Activity(""))
        cost = f"${ctx.turn.usage.get('cost', 0):.4f}"
        return "\n\n".join([*parts, tr("**Cost:** {cost}", cost=cost)])

    async def send_files(self, workspaces: Workspaces) -> None:
        """Attach the files, if they are few. One that is large or refused is only listed."""
        ctx = self.ctx
        for name in self._files if len(self._files) <= MAX_SENT else ():
            with suppress(OSError, Problem):
                place = workspaces.locate(ctx, name)
                if place.path.lstat().st_size <= MAX_SENT_BYTES:
                    call = Call(self._key, "send_file", {"path": name})
                    await self._agent.use_tool(ctx, call)


class Swarms(Feature):
    def __init__(
        self,
        agent: Core,
        settings: ScheduleSettings,
        agents: SubAgents,
        router: Router,
        workspaces: Workspaces,
        ledger: Ledger,
    ) -> None:
        super().__init__(agent)
        self._agents, self._router, self._workspaces, self._ledger = (
            agents,
            router,
            workspaces,
            ledger,
        )
        self._revisions = settings.swarm_revisions

    def _model(self, ctx: Context) -> str:
        choice = self._router.choice(ctx)
        return self._router.nearest_allowed(
            ctx, ctx.settings.main_model if choice == AUTO else choice
        )

    @command(
        "swarm",
        "Have a researcher, a coder and a reviewer work on a task together",
        repeatable=True,
        tool="delegate",
    )
    async def start(self, ctx: Context, arguments: str) -> str:
        if not 0 < len(arguments) <= MAX_TASK:
            raise Problem(
                tr("Send /swarm and the task, in up to {limit:,} characters.", limit=MAX_TASK)
            )
        key, latest = ctx.turn.id, ctx.scope.at("").space("swarm")
        last = await latest.get("latest")
        if not last or last["id"] != key:
            await permit_as(ctx, "delegate", f"swarm\ntask: {arguments}")
            private = is_private(ctx, arguments)
            await self._ledger.admit(ctx, LOCAL if private else self._model(ctx))
            work = entries.job(ctx.origin, "swarm", {"id": key}, where="beside")
            # The last swarm has ended, in whatever way, if its lane is empty.
            idle = [ops.shorter(last["lane"], 1)] if last else []
            try:
                await ctx.commit(
                    *idle,
                    latest.expect("latest", last),
                    latest.put("latest", {"id": key, "lane": work.args[0]}),
                    ctx.space(SPACE).put(key, arguments, KEPT_SECONDS),
                    work,
                )
            except Conflict:
                raise Problem(
                    tr("You have a swarm at work. Wait, or /stop it in its chat.")
                ) from None
        return tr("The swarm is on it. You can go on chatting, and /stop ends it.")

    @job
    async def swarm(self, ctx: Context, data: Json) -> str:
        if not (task := await ctx.space(SPACE).get(data["id"])):
            return tr("That swarm's task is no longer stored. Send /swarm again.")
        ctx.turn.model = self._model(ctx)
        if screen(ctx, task) or ctx.turn.model == LOCAL:
            make_private(ctx)
            ctx.turn.model = LOCAL
        run = Swarm(ctx, self._agents, data["id"], task)
        await run.resume()
        await run.work(self._revisions)
        text, space, key = await run.report(), ctx.space(SPACE), f"report {data['id']}"
        report = {"text": text, "model": LOCAL if ctx.turn.private else ctx.turn.model}
        with suppress(Conflict):  # it got this far before a crash
            joins = entries.job(ctx.origin, "swarm_joins", data | {"quiet": True})
            await ctx.commit(space.expect(key, None), space.put(key, report, KEPT_SECONDS), joins)
            await run.send_files(self._workspaces)
        return text

    @job
    async def swarm_joins(self, ctx: Context, data: Json) -> str:
        """Add the task and the report to the chat's conversation, as one finished turn."""
        space, key, turn = ctx.space(SPACE), f"report {data['id']}", ctx.turn
        task, report = await space.get_many([data["id"], key])
        if not (task and report):
            return ""
        turn.model, turn.reason = report["model"], N_("A swarm worked with it.")
        if turn.model == LOCAL:
            make_private(ctx, quietly=True)
        added = space.put(key, {}, KEPT_SECONDS)
        await self.agent.add_turn(ctx, f"/swarm {task}", clip(report["text"], 20_000), added)
        return ""
