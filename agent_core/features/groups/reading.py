"""Reads further back in a transcript, with the `read_chat` tool."""

import re
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature
from agent_core.features.memory.posts import MAX_SEARCHED, Matcher
from agent_core.groups.group import Group
from agent_core.groups.lines import Lines, may_see, plain_name
from agent_core.groups.reach import Joined, Reach
from agent_core.groups.transcript import Post, Row, Transcript, key_at, moment_of, overheard
from agent_core.privacy.label import is_marked
from agent_core.tool import Tool, tool
from agent_core.turn.policy import Policy
from agent_core.turn.scope import Scope

MAX_CHARACTERS, LINE = 26_000, 40  # of one result; what a line takes beside its text
DEAF_THERE = "[You do not read along there. This is only what was said to you, so tell the person.]"
UNITS = {"m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}


def _moment(ctx: Context, text: str) -> float:
    if ago := re.fullmatch(r"(\d{1,5}) ?([mhdw])[a-z ]*", text.strip().lower()):
        return time.time() - int(ago[1]) * UNITS[ago[2]]
    try:
        moment = datetime.fromisoformat(text.strip())
        return moment.replace(tzinfo=moment.tzinfo or ctx.settings.zone).timestamp()
    except (ValueError, OverflowError):
        raise Problem("Give a time such as 2027-01-02T18:00, or an age such as 3h or 2d.") from None


class GroupReading(Feature):
    def __init__(self, agent: Core, reach: Reach) -> None:
        super().__init__(agent)
        self._reach = reach
        self._rare = [replace(each, rare=True) for each in self._tools]

    def tools(self, policy: Policy) -> Sequence[Tool]:
        return self._tools if policy.group else self._rare

    @tool(repeatable=True, offline=True)
    async def read_chat(
        self,
        ctx: Context,
        since: str = "",
        before: str = "",
        person: str = "",
        words: str = "",
        group: str = "",
    ) -> str:
        """Read a group's posts, threads included. Times: ISO, or an age like 3h."""
        joined = await self._reach.find(ctx, group)
        start = key_at(_moment(ctx, since)) if since else ""
        end = key_at(min(joined.until, _moment(ctx, before) if before else time.time() + 60))
        matcher, name = Matcher(words), person.strip("@[] ").casefold()

        def wanted(post: Post) -> bool:
            theirs = not name or (post["kind"] != "answer" and name in post["name"].casefold())
            return theirs and (not words or matcher.share(post) > 0.6) and may_see(ctx, post)

        rows, room, looked = list[Row](), MAX_CHARACTERS, 0
        async for page in Transcript(joined.scope).pages(start, end, reverse=not since):
            for row in page:
                last = row[0]
                if wanted(row[1]) and joined.has_wording_of(row[1]) and last not in ctx.turn.asked:
                    if (room := room - len(row[1]["text"]) - LINE) <= 0 and rows:
                        break
                    rows.append(row)
            if room <= 0 or (looked := looked + len(page)) >= MAX_SEARCHED:
                edge = moment_of(last) + (0 if since else 1e-6)
                stamp = datetime.fromtimestamp(edge, ctx.settings.zone).isoformat("T")
                more = f"\n[There is more: go on with {'since' if since else 'before'}={stamp}]"
                return await _written(ctx, joined, sorted(rows, key=lambda row: row[0])) + more
        return await _written(ctx, joined, sorted(rows, key=lambda row: row[0]))


async def thread_names(ctx: Context, group: Scope, threads: list[str]) -> dict[str, str]:
    """Each one's title, or else the start of the post that opened it."""
    titles = await Group(group).titles(threads)
    roots = await Transcript(group).find([thread for thread in threads if thread])
    names = {"": "the main chat"}
    for thread, title in zip(threads, titles, strict=True):
        root = roots[thread][1] if thread in roots else None
        if not title and root and overheard(root) and may_see(ctx, root):
            title = ctx.mask.secrets(root["text"][:1000])
        if title and not ctx.turn.private and is_marked(ctx.settings.private_patterns, title):
            title = ""
        names.setdefault(thread, f'thread "{plain_name(title or thread)}"')
    return names


async def _written(ctx: Context, joined: Joined, rows: list[Row]) -> str:
    threads = [*dict.fromkeys(post["rooms"][0] for _, post in rows)]
    names, lines = await thread_names(ctx, joined.scope, threads), Lines(ctx)
    if ctx.room.group and ctx.room.thread:
        names[ctx.room.thread] = "this thread"
    written = (
        lines.line(post, MAX_CHARACTERS, "" if "" in post["rooms"] else names[post["rooms"][0]])
        for _, post in rows
    )
    text = "\n".join(written) or "No such post was kept."
    hears = ctx.room.group or (await Group(joined.scope).about()).get("announced") == "all"
    return text if hears else f"{text}\n{DEAF_THERE}"
