"""Notices when a turn is private: by its words, its files, its tools' results or what it quotes."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice

from agent_core.catalog import LOCAL
from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Feature, Question
from agent_core.privacy.label import TAGS, make_private, screen, tag_in
from agent_core.store import Json, Op, Space
from agent_core.tool import Call, Result
from agent_core.util.language import tr
from agent_core.util.patterns import matcher
from agent_core.util.text import digest

SAID = "private"
_CLAUSE = re.compile(r"[^\n.,;:!?\"“”()<>。，；：！？、「」（）]+")
MIN_CLAUSE, MAX_CLAUSES = 6, 500
#: Bytes of a private turn that make a quote; fewer may be a stock phrase. In a message that is
#: replied to, half of it is also enough.
MIN_QUOTED, MIN_PASTED = 80, 40
GROUP_SECONDS, DM_SECONDS = 365 * 86400, 90 * 86400
MAX_KEPT = 4000  # clauses of a person's DMs


class PrivateTurns(Feature):
    async def before_turn(self, ctx: Context, question: Question) -> None:
        if (tag := tag_in(question.text)) and tag not in TAGS:
            raise Problem(
                tr(
                    "Did you mean {right}? No model saw this. Mend `@{tag}`, and resend.",
                    right=r"\[@local\]",
                    tag=tag,
                )
            )
        names = (file.get("name") or "" for file in question.attachments)
        texts = (question.text, *question.notes, *names, *_texts_in(question.blocks))
        if not screen(ctx, *texts) and await self._quotes_private(ctx, question):
            make_private(ctx)

    async def after_tool(self, ctx: Context, call: Call, result: Result) -> None:
        """Only the owner's patterns count, not the tag: a web page must not choose the model."""
        matches = matcher(ctx.settings.private_patterns)
        if ctx.turn.private or any(map(matches, (result.text, *_texts_in(result.blocks)))):
            make_private(ctx)

    async def after_turn(self, ctx: Context, question: str, answer: str) -> Iterable[Op]:
        if not ctx.turn.private or self.agent.settings.model == LOCAL:
            return ()
        make_private(ctx)
        said, ttl = self._said(ctx), GROUP_SECONDS if ctx.room.group else DM_SECONDS
        sides = dict.fromkeys(_clauses(answer), "answer")
        sides |= dict.fromkeys(_clauses(question), "question")
        steps = []
        if not ctx.room.group and await said.count() + len(sides) > MAX_KEPT:
            kept = [row async for rows in said.pages() for row in rows]
            newest = sorted(kept, key=lambda row: -row[2])
            steps = [said.delete(key) for key, *_ in newest[MAX_KEPT * 3 // 4 :]]
        by = {"person": ctx.person} if ctx.room.group else {}
        return steps + [said.put(key, {"side": side} | by, ttl) for key, side in sides.items()]

    async def erase(self, person: str) -> None:
        await self.merge(person, "")

    async def merge(self, person: str, into: str) -> None:
        for group in await self.agent.scope("").places():
            await self._reassign(group.space(SAID), person, into)

    async def clear(self, ctx: Context) -> None:
        """Forget what this person said in this group."""
        await self._reassign(self._said(ctx), ctx.person, "")

    async def _reassign(self, said: Space, person: str, into: str) -> None:
        async for rows in said.pages():
            steps = (
                said.put(key, row | {"person": into}, ttl) if into else said.delete(key)
                for key, row, ttl in rows
                if row.get("person") == person
            )
            await self.agent.store.commit(*steps)

    def _said(self, ctx: Context) -> Space:
        """Digests of the clauses of private turns. In a group, anyone may quote them."""
        return ctx.scope.shared.space(SAID)

    async def _quotes_private(self, ctx: Context, question: Question) -> bool:
        """Whether it replies to a private turn or pastes its answer, not just its question."""
        texts = [(_unwrapped(note), True) for note in question.notes]
        if self.agent.settings.local_model:
            texts.append((question.text, False))
        for text, is_note in texts:
            clauses = _clauses(text)
            rows = zip(clauses.values(), await self._said(ctx).get_many(list(clauses)), strict=True)
            quoted = sum(n for n, row in rows if row and (is_note or row["side"] == "answer"))
            enough = min(MIN_QUOTED, sum(clauses.values()) / 2) if is_note else MIN_PASTED
            if quoted and quoted >= enough:
                return True
        return False


def _unwrapped(note: str) -> str:
    """What `as_data` wrapped."""
    return note.partition("\n")[2].removesuffix("</data>")


def _clauses(text: str) -> dict[str, int]:
    """Each clause's digest and size. Only letters and digits count, as markup changes in a chat."""
    found = islice(_CLAUSE.finditer(text, 0, 100 * MAX_CLAUSES), MAX_CLAUSES)
    bare = (re.sub(r"[\W_]+", "", clause[0]).casefold() for clause in found)
    return {digest(words): size for words in bare if (size := len(words.encode())) >= MIN_CLAUSE}


def _texts_in(blocks: Iterable[Json]) -> Iterator[str]:
    for block in blocks:
        if block["type"] == "text":
            yield block["text"]
        elif block.get("source", {}).get("type") == "text":
            yield block["source"]["data"]
