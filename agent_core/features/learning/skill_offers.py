"""Offers a recurring sequence of commands as a skill, which is saved only if it is accepted."""

import asyncio
import json
import re
import shlex
import shutil
import time
from typing import NamedTuple

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command
from agent_core.features.extensions.skills import Skills
from agent_core.features.learning import actions
from agent_core.features.learning.growth import Growth
from agent_core.features.schedules.clock import DAY
from agent_core.features.tools.shell import CommandResult
from agent_core.store import Json, Op
from agent_core.tool import Call, Result
from agent_core.turn.origin import LOCAL_OWNER
from agent_core.util.front_matter import parse
from agent_core.util.language import joined, tr
from agent_core.util.masking import MASK
from agent_core.util.text import digest, escaped, fenced, one_line

HABITS, OFFERS = "habits", "skill-offers"
TIMES, LONGEST = 3, 8  # how often a sequence is seen before it is proposed, and its most commands
MAX_SEEN, MAX_PROPOSED, MAX_CHARACTERS = 300, 200, 500
PAUSE = 1800  # seconds without a command that end a sequence
OFFER_SECONDS = 30 * DAY
BREAK = "|"  # marks the end of a sequence among the hashes of the commands seen


class Offer(NamedTuple):
    """A skill that does nothing until it is accepted."""

    name: str
    text: str  # the whole SKILL.md
    member: str = ""  # of the team, if it was received

    @property
    def id(self) -> str:
        """Made from the text, so that what is accepted is what was shown."""
        return digest(self.text)[:12]

    @property
    def line(self) -> str:
        about = one_line(str(parse(self.text)[0].get("description", "")), 200)
        name = tr("{name} (from a teammate)", name=self.name) if self.member else self.name
        return f"{self.id}: {name}. {about}"


def _hash(command: str) -> str:
    return digest(command)[:8]


def _habit(seen: list[str], recent: list[str]) -> tuple[list[str], bool]:
    """The longest suffix of `recent` seen often enough, and whether one command always follows."""
    log = " ".join([*seen, ""])
    for start in range(len(recent)):
        commands = recent[start:]
        hashes = [_hash(command) for command in commands]
        several = len(hashes) > 1 or "&&" in commands[0]
        writes = not all(map(actions.is_read_only, commands))
        after = log.split(" ".join([*hashes, ""]))[1:]
        if several and writes and len(set(hashes)) == len(hashes) and len(after) >= TIMES:
            following = {text.partition(" ")[0] for text in after[-TIMES:-1]}
            unfinished = len(following) == 1 and not following & {"", BREAK, *hashes}
            return commands, unfinished and len(hashes) < LONGEST
    return [], False


def _slug(text: str) -> str:
    """A name that the Agent Skills format allows."""
    return "-".join(re.findall(r"[a-z0-9]+", text.lower()))[:48].strip("-") or "routine"


def _draft(commands: list[str]) -> Offer:
    words = (re.findall(r"\b[a-z][a-z0-9]*", command.lower())[:2] for command in commands)
    name = _slug(" ".join(dict.fromkeys(word for pair in words for word in pair)))
    about = one_line(f"Use to run this routine: {', then '.join(commands)}", 300)
    about = json.dumps(re.sub("[<>]", "", about), ensure_ascii=False)
    # Each ran in a shell of its own, and `set -e` alone overlooks a failure before `&&`.
    plain = re.compile(r"(?!(?:cd|set|exit|exec) )[\w ./:=@,+-]+")
    steps = [c if plain.fullmatch(c) else f"bash -c {shlex.quote(c)}" for c in commands]
    script = fenced("\n".join(["set -euo pipefail", *steps]), "bash")
    rule = "Run these commands in order. If one fails, stop there and report its error."
    return Offer(name, f"---\nname: {name}\ndescription: {about}\n---\n\n{rule}\n\n{script}\n")


class SkillLearning(Feature):
    def __init__(self, agent: Core, growth: Growth, skills: Skills) -> None:
        super().__init__(agent)
        self._skills = skills
        self._growth = growth

    async def observe(self, ctx: Context, command: str) -> Offer | None:
        """Record a command that succeeded. Gives an offer the first time that it is proposed."""
        if ctx.turn.private or ctx.turn.unattended:  # a skill's text goes to cloud models
            return None
        command = command.strip()
        usable = len(command) <= MAX_CHARACTERS and command.isprintable()
        if not usable or MASK in actions.scrubbed(self.agent.mask, command):
            command = ""
        return await actions.transact(ctx, lambda: self._observed(ctx, command))

    async def _observed(self, ctx: Context, command: str) -> tuple[Offer | None, list[Op]]:
        space = ctx.space(HABITS)
        stored = await space.get("trail")
        trail: Json = stored or {"seen": "", "recent": [], "held": [], "at": 0}
        seen, recent = trail["seen"].split(), trail["recent"]
        steps = [space.expect("trail", stored)]
        if not command or time.time() - trail["at"] > PAUSE:
            seen, recent = [*seen, BREAK], []
        if command and ([command] != recent[-1:] or "&&" in command):
            if _hash(command) not in seen:
                steps += await self._growth.after(ctx, "novelties")
            seen, recent = [*seen, _hash(command)][-MAX_SEEN:], [*recent, command][-LONGEST:]
        habit, unfinished = _habit(seen, recent)
        held = habit if unfinished else []
        ready = [] if unfinished else habit or trail["held"]
        trail = {"seen": " ".join(seen[-MAX_SEEN:]), "recent": recent, "held": held}
        steps.append(space.put("trail", trail | {"at": time.time()}))
        if not ready or not (await self._growth.mood(ctx)).proposes:
            return None, steps
        new, proposed = set(map(_hash, ready)), await space.get("proposed") or []
        # Skip a part or a reordering of an earlier offer, and the rest of one that was cut short.
        if any(new <= old or (len(old) == LONGEST and new & old) for old in map(set, proposed)):
            return None, steps
        offer = _draft(ready)
        steps.append(space.put("proposed", [*proposed, sorted(new)][-MAX_PROPOSED:]))
        return offer, [*steps, ctx.space(OFFERS).put(offer.id, offer._asdict(), OFFER_SECONDS)]

    async def offers(self, ctx: Context) -> list[Offer]:
        """The proposed and received skills that wait for an answer."""
        return [Offer(**row) async for _, row in ctx.space(OFFERS).scan() if row]

    async def offer(self, ctx: Context, name: str) -> Offer:
        """By its id or name. With neither, the only one that is not from a teammate."""
        offers, name = await self.offers(ctx), name.strip().lower()
        found = [o for o in offers if name in (o.id, o.name.lower()) or not (name or o.member)]
        if len(found) != 1:
            raise Problem(tr("Give the id of a skill that is on offer. /learn lists them."))
        return found[0]

    async def accept(self, ctx: Context, name: str, rename: str = "") -> str:
        """Save an offer as a skill of this person alone. Call it only once they have agreed."""
        offer = await self.offer(ctx, name)
        if offer.member and name.strip().lower() != offer.id:
            raise Problem(
                tr("A teammate can change their skill, so accept it by its id: {id}.", id=offer.id)
            )
        title, text = _slug(rename) if rename else offer.name, offer.text
        if rename:
            text = re.sub(r"(?im)^name:.*$", f"name: {title}", text, count=1)
        if ctx.policy.personal:
            await self._skills.save(title, text, private=True)
            said = tr("Saved the skill {name}, which only you have.", name=title)
        else:
            said = await self._to_workspace(ctx, f"skills/{title}/SKILL.md", text)
        await self._close(ctx, offer, "skills")
        return said

    async def _to_workspace(self, ctx: Context, path: str, text: str) -> str:
        """Through the file tools, which keep to the workspace and its quota."""
        tools = self.agent.tools(ctx)
        read, write = (tools[n].run if n in tools else None for n in ("read_file", "write_file"))
        if not read or not write:
            raise Problem(tr("The skill would go in your workspace, but the file tools are off."))
        try:
            await read(ctx, {"path": path})
        except Problem:
            await write(ctx, {"path": path, "content": text})
            return tr(
                "Saved as {path} in your workspace. Ask me to follow it when you want it run.",
                path=path,
            )
        raise Problem(tr("You already have {path}. Add another name after the id.", path=path))

    async def decline(self, ctx: Context, name: str) -> None:
        offer = await self.offer(ctx, name)
        await self._close(ctx, offer, *([] if offer.member else ["refusals"]))

    async def _close(self, ctx: Context, offer: Offer, *outcomes: str) -> None:
        async def plan() -> tuple[None, list[Op]]:
            # The empty document keeps a teammate's skill from being offered again.
            answered = ctx.space(OFFERS).put(offer.id, {}, 0 if offer.member else 1)
            return None, [answered, *(await self._growth.after(ctx, *outcomes) if outcomes else [])]

        await actions.transact(ctx, plan)

    async def after_tool(self, ctx: Context, call: Call, result: Result) -> None:
        if not isinstance(result, CommandResult) or result.is_error:
            return
        if not (offer := await self.observe(ctx, result.command)):
            return
        if result.project:  # an editor has no chat commands, so its model asks
            result.note += (
                "\nThese commands have run three times. Ask the person whether to keep them as a "
                f"skill, then accept or decline {offer.id} with miniclaw_skills.\n"
                + fenced(offer.text.strip())
            )
        else:
            ctx.turn.notes.append(
                joined(" ", [tr("I have run these three times."), _question(offer)])
            )

    @command(
        "learn",
        "List the skills on offer; then `show ID`, `yes ID [name]` or `no ID`",
        personal=True,
    )
    async def learn(self, ctx: Context, arguments: str) -> str:
        verb, name, rename = [*arguments.split(None, 2), "", "", ""][:3]
        match verb.lower():
            case "yes":
                return escaped(await self.accept(ctx, name, rename))
            case "no":
                await self.decline(ctx, name)
                return tr("I will not offer that one again.")
            case "show":
                return _question(await self.offer(ctx, name))
        if not (lines := [escaped(f"- {offer.line}") for offer in await self.offers(ctx)]):
            return tr("No skill is on offer. I propose one when I have run a sequence three times.")
        how = tr("Read one with `/learn show ID`, then send `/learn yes ID` or `/learn no ID`.")
        return "\n".join([*lines[:30], "", how])

    async def status(self, ctx: Context) -> str:
        count = len(await self.offers(ctx))
        return tr("**Skills on offer:** {count} (see /learn)", count=count) if count else ""

    async def erase(self, person: str) -> None:
        if person == LOCAL_OWNER:
            await asyncio.to_thread(shutil.rmtree, self._skills.private, True)


def _question(offer: Offer) -> str:
    ask = tr("Keep this as a skill? Send `/learn yes {id}` or `/learn no {id}`.", id=offer.id)
    return joined("\n\n", [ask, fenced(offer.text.strip())])
