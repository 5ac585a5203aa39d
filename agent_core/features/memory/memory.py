"""Memory as the model and other features use it: tools, a turn's context, and background work."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from agent_core import entries
from agent_core.catalog import ECHO
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, Question, job
from agent_core.features.memory import extraction, markdown, past_turns
from agent_core.features.memory.extraction import TO_REVIEW
from agent_core.features.memory.memories import Kind, Memories, Note
from agent_core.features.memory.past_turns import UNINDEXED
from agent_core.features.memory.persona import Persona
from agent_core.features.memory.search import NUMBERS_EACH, Hit, Search, numbers_from
from agent_core.features.memory.settings import MemorySettings
from agent_core.features.tool_limits import GroupLimits
from agent_core.features.tools.workspace import Workspaces
from agent_core.groups.group import Group
from agent_core.groups.reach import OWN_MEMORIES, Joined, Reach, say_shared
from agent_core.history.conversation import numbered
from agent_core.privacy.label import is_private
from agent_core.store import Json, Op
from agent_core.tool import tool
from agent_core.turn.origin import Origin
from agent_core.turn.scope import Scope
from agent_core.util.language import ENGLISH, N_, tr
from agent_core.util.text import as_data, digest, escaped, one_line, tokens

MAX_RELEVANT, MAX_IMPORTANT, MAX_RECENT, MAX_RECALLED = 5, 15, 5, 10
TURN_POSTINGS = 600  # read for a turn, however many memories there are
BACKLOG = 100  # unindexed records; fewer are left until a search, which most people never make
TURN_TOKENS = 1500
OTHERS = N_("Only the person who said that, or a moderator, can remove it.")


class Imported(NamedTuple):
    kept: int
    refused: list[Note]  # they seem to hold a secret


def _may_remove(ctx: Context, note: Note, account: str) -> bool:
    return note.account in ("", account) or ctx.policy.moderates


class Memory(Feature):
    """Only `tidy` and the background job call a model. A cloud turn never gets a private memory."""

    def __init__(
        self,
        agent: Core,
        settings: MemorySettings,
        persona: Persona,
        workspaces: Workspaces,
        reach: Reach,
        limits: GroupLimits,
    ) -> None:
        super().__init__(agent)
        self._settings, self._persona, self._reach = settings, persona, reach
        self._limits = limits
        self.finder = Search(agent, settings, workspaces, reach)
        self._extracts = settings.memory_extraction and agent.settings.model != ECHO

    async def add(
        self,
        ctx: Context,
        text: str,
        *,
        kind: Kind = "fact",
        importance: int = 3,
        source: str = "remember",
        about: Sequence[str] = (),
        project: str = "",
        replaces: int = 0,
        group: Joined | None = None,
    ) -> Note:
        """Raises Problem for a secret. A duplicate is merged with the existing memory."""
        memories, private = Memories(ctx, group and group.scope), is_private(ctx, text)
        note = Note(
            text, kind, importance, source, about=[*about], project=project, private=private
        )
        if shared := group or ctx.room.group:
            note.account = group.account if group else ctx.actor.account
            there = Group(group.scope if group else ctx.scope)
            if not (member := await there.member(note.account)).get("asked"):
                await there.update_member(note.account, asked=True)  # so that /erase finds it
            note.name = member.get("name", "")
        elif (state := ctx.turn.state) and not ctx.depth:
            note.conversation, note.turn = state.id, state.run["start"]
        old = await memories.read([replaces] if replaces else ())
        if not all(_may_remove(ctx, replaced, note.account) for replaced in old):
            raise Problem(f"{OTHERS} Save the correction without `replaces`: the newer one counts.")
        for replaced in old:
            note.importance = max(importance, replaced.importance)
            note.kind, note.project = replaced.kind, project or replaced.project
        (note,) = await memories.save([memories.checked(note)], old)
        if not (old or shared) and await self.similar(ctx, note):
            _, timer = self._timer(ctx)
            await ctx.commit(ctx.space(TO_REVIEW).put(numbered(note.id), note.id), timer)
        return note

    async def similar(self, ctx: Context, note: Note) -> list[Note]:
        """Other memories that this one may contradict."""
        like = await Memories(ctx).like(note.text, 4, 0.25)
        return [other for other in like if other.id != note.id]

    async def search(
        self, ctx: Context, query: str, most: int = MAX_RECALLED, *, project: str = ""
    ) -> list[Hit]:
        """Memories, earlier conversations and documents. A hit counts as a use."""
        hits, finished = await self.finder.find(ctx, query, most, project)
        steps = Memories(ctx).touch(hit.note.id for hit in hits if hit.note and not hit.group)
        if not finished:
            steps.append(entries.job(ctx.origin, "learn", where="background"))
            ctx.turn.notes.append(
                tr("I am still indexing, so that search may have missed something.")
            )
        if steps:
            await ctx.commit(*steps)
        return hits

    async def remove(
        self, ctx: Context, *numbers: int, scope: Scope | None = None, account: str = ""
    ) -> list[Note]:
        """Forget these memories, and return those that existed. `account` is the asker's there."""
        notes = await Memories(ctx, scope).read(numbers)
        if not all(_may_remove(ctx, note, account or ctx.actor.account) for note in notes):
            raise Problem(tr(OTHERS))
        await Memories(ctx, scope).save((), notes)
        return notes

    async def _locate(self, ctx: Context, number: int) -> tuple[Joined | None, int]:
        """The group whose memory a direct chat knows by this number, and its number there."""
        if ctx.room.group or number < NUMBERS_EACH:
            return None, number
        inner = number % NUMBERS_EACH
        match [g for g in await self._reach.readable(ctx) if numbers_from(g) + inner == number]:
            case [group]:
                notes = await Memories(ctx, group.scope).read([inner])
                if notes and notes[0].at <= group.until:
                    return group, inner
        raise Problem("There is no such memory.")

    async def entities(self, ctx: Context) -> dict[str, Counter[str]]:
        """For each entity, how many memories name it together with each other one, or at all."""
        graph: dict[str, Counter[str]] = {}
        async for note in Memories(ctx).everything():
            if ctx.turn.private or not note.private:
                for name in note.about:
                    graph.setdefault(name, Counter()).update(note.about)
        return dict(sorted(graph.items(), key=lambda pair: -pair[1][pair[0]]))

    async def briefing(self, ctx: Context, query: str, budget: int, *, project: str = "") -> str:
        """The relevant, important and recent memories, one a line, within `budget` tokens."""
        memories = Memories(ctx)
        if not (head := await memories.index.head()):
            return ""
        relevant = await self._relevant(memories, head, query, project, 3)
        others = await self._always_shown(memories, 10)
        others.sort(key=lambda note: note.project != project)
        wanted = relevant + [note for note in others if note.project in ("", project)]
        lines = self._fit(ctx, wanted, budget)
        if used := memories.touch(note.id for note in relevant if note.id in lines):
            await ctx.commit(*used)
        return "\n".join(lines.values())

    async def as_markdown(
        self,
        ctx: Context,
        *,
        private: bool = False,
        more: Iterable[Note] = (),
        language: str = ENGLISH,
    ) -> str:
        """`private` includes the private memories, for the person's own eyes."""
        notes = [note async for note in Memories(ctx, ctx.scope).everything()] + [*more]
        notes = [note for note in notes if private or not note.private]
        return await asyncio.to_thread(markdown.render, notes, language)

    async def import_markdown(self, ctx: Context, text: str, *, project: str = "") -> Imported:
        """Add what a MEMORY.md holds. Importing it again makes no duplicates."""
        parsed = await asyncio.to_thread(markdown.parse, text)
        notes = [replace(n, project=n.project or project) for n in parsed]
        return await self.revise(ctx, notes, ())

    async def revise(self, ctx: Context, add: Sequence[Note], remove: Sequence[Note]) -> Imported:
        memories, kept, refused = Memories(ctx), [], []
        for note in add:
            await asyncio.sleep(0)
            try:
                private = note.private or is_private(ctx, note.text)
                kept.append(memories.checked(replace(note, private=private)))
            except Problem:
                refused.append(note)
        spared = {note.id for note in refused}  # a refused correction leaves the original
        remove = [note for note in remove if note.id not in spared]
        return Imported(len(await memories.save(kept, remove)), refused)

    async def tidy(self, ctx: Context) -> int:
        """Have the model delete what new memories repeat or contradict. Returns how many went."""
        memories = Memories(ctx)
        marks = memories.index.root
        since = await marks.get("tidied") or 0
        if not (new := [n for n in await memories.newest(extraction.MAX_KNOWN) if n > since]):
            return 0
        removed = await extraction.review(self.agent, ctx, new) if self._extracts else 0
        await ctx.commit(marks.put("tidied", max(new)))
        return removed

    @tool(repeatable=True, offline=True)
    async def remember(
        self,
        ctx: Context,
        text: str,
        kind: Kind = "fact",
        importance: int = 3,
        replaces: int = 0,
        group: str = "",
    ) -> str:
        """Save one lasting fact, as a sentence that stands alone. No secrets. importance: 1-5, 4+
        is always in view. replaces: the # of a memory that it corrects. group: only to share it."""
        there, replaces = await self._locate(ctx, replaces)
        if group and not (there or ctx.room.group):
            if replaces:
                raise Problem("That # is no memory of the group's. recall gives theirs.")
            there = await self._reach.find(ctx, group)
        if there:
            member = Origin(there.account, there.room)
            await self._limits.permit(ctx, member, there.name, text, "remember")
            await self.add(
                ctx, text, kind=kind, importance=importance, replaces=replaces, group=there
            )
            say_shared(ctx, there.name, text)
            return "Saved for the group."
        note = await self.add(ctx, text, kind=kind, importance=importance, replaces=replaces)
        lines = [other.line(ctx) for other in await self.similar(ctx, note)]
        return "\n".join([f"Saved as #{note.id}.", *(["Similar:", *lines] if lines else ())])

    @tool(repeatable=True, offline=True)
    async def recall(self, ctx: Context, query: str) -> str:
        """Search memories, earlier conversations, group chats and documents by keywords."""
        return "\n".join(hit.line for hit in await self.search(ctx, query)) or "Nothing found."

    @tool(repeatable=True, offline=True)
    async def forget(self, ctx: Context, id: int) -> str:
        """Delete the memory with this #."""
        there, id = await self._locate(ctx, id)
        if there:
            member = Origin(there.account, there.room)
            words = "".join(note.text for note in await Memories(ctx, there.scope).read([id]))
            await self._limits.permit(ctx, member, there.name, words, "forget", shares=False)
        scope, account = (there.scope, there.account) if there else (None, "")
        if not (gone := await self.remove(ctx, id, scope=scope, account=account)):
            return "There is no such memory."
        if there:
            text = escaped(one_line(gone[0].text, 300))
            note = tr("*Forgotten in {group}:* {text}", group=escaped(there.name), text=text)
            ctx.turn.notes.append(note)
        return "Forgotten."

    async def _relevant(
        self, memories: Memories, head: Json, query: str, project: str, scale: int
    ) -> list[Note]:
        scores = await memories.index.match(head, query, TURN_POSTINGS * scale)
        ranked = await memories.ranked(scores, MAX_RELEVANT * scale, project)
        return [note for score, note in ranked if score > 0.4 * ranked[0][0]]

    async def _always_shown(self, memories: Memories, scale: int) -> list[Note]:
        numbers = await memories.important(MAX_IMPORTANT * scale)
        numbers += await memories.newest(MAX_RECENT * scale)
        return await memories.read(dict.fromkeys(numbers))

    def _fit(self, ctx: Context, notes: list[Note], room: int) -> dict[int, str]:
        lines: dict[int, str] = {}
        for note in notes:
            if note.id in lines or note.archived:
                continue
            # The owner may have added a privacy rule since this was kept.
            if ctx.turn.private or not is_private(ctx, note.text):
                line = note.line(ctx)
                if (size := tokens(line) + 1) <= room:
                    lines[note.id], room = line, room - size
        return lines

    async def before_turn(self, ctx: Context, question: Question) -> None:
        """Show the model the memories that it has not yet seen in this conversation."""
        memories, state = Memories(ctx), ctx.turn.state
        if not state or not (head := await memories.index.head()):
            return
        view, here = state.view(ctx.turn.private), state.id
        told = view.told.setdefault("memory", {"ids": [], "tokens": 0, "version": 0})
        relevant = await self._relevant(memories, head, question.text, "", 1)
        others = await self._always_shown(memories, 1) if told["version"] != head["version"] else []
        untold = [
            note
            for note in relevant + others
            if note.id not in told["ids"]
            and not (note.conversation == here and note.turn >= view.start)
        ]
        room = min(TURN_TOKENS, self._persona.room_left(ctx.policy) - told["tokens"])
        told["version"] = head["version"]
        source = "this group's memories" if ctx.room.group else OWN_MEMORIES
        if lines := self._fit(ctx, untold, room - tokens(as_data(source, "")) - 1):
            question.notes.append(as_data(source, "\n".join(lines.values())))
            told["ids"] += lines
            told["tokens"] += tokens(question.notes[-1]) + 1
        stale = time.time() - 86400  # one write a day is enough for a memory that is used often
        told["used"] = [n.id for n in relevant if not n.archived and max(n.at, n.used) < stale]

    after_summary = before_turn

    async def after_turn(self, ctx: Context, question: str, answer: str) -> Iterable[Op]:
        if not (state := ctx.turn.state):
            return ()
        told = state.view(ctx.turn.private).told
        used = told.get("memory", {}).pop("used", ())
        steps = Memories(ctx).touch(used) if used else []
        if ctx.room.group:  # it keeps only what someone asks it to
            return steps
        steps.append(ctx.space(UNINDEXED).put(state.id, state.length))
        if time.time() > told.get("learning", 0) and not ctx.turn.unattended:
            told["learning"], timer = self._timer(ctx)
            steps.append(timer)
        return steps

    def _timer(self, ctx: Context) -> tuple[float, Op]:
        """The end of this batching period, and the timer for `learn` that its turns share."""
        period, name = self._settings.memory_batch_seconds, f"{ctx.person} {ctx.room.place}"
        shift = int(digest(name)[:4], 16) / 65536  # so that not everyone's period ends at once
        number = int(time.time() / period - shift) + 1
        end = (number + shift) * period
        key, due = f"learn {name} {number}", end + period / 2
        return end, entries.job(ctx.origin, "learn", where="background", key=key, due=due)

    @job
    async def learn(self, ctx: Context, data: Json) -> str:
        """Index the new turns and take memories from them."""
        if ctx.room.group:  # only documents are indexed for a group
            await self.finder.catch_up(ctx)
            return ""
        waiting = await past_turns.pending(ctx, ctx.space(past_turns.CURSORS))
        backlog = sum(end - start for _, start, end in waiting)
        if backlog >= BACKLOG or self.finder.embedder or self._settings.documents:
            await self.finder.catch_up(ctx)
        with suppress(Problem):  # no budget or no model: the next run carries on from here
            if self._extracts and await extraction.extract(self.agent, ctx):
                await ctx.commit(self._timer(ctx)[1])
            if queued := await ctx.space(TO_REVIEW).range(limit=extraction.MAX_KNOWN):
                if self._extracts:
                    await extraction.review(self.agent, ctx, [number for _, number in queued])
                await ctx.commit(*(ctx.space(TO_REVIEW).delete(key) for key, _ in queued))
        return ""
