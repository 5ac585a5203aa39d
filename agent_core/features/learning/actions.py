"""Describes and compares actions (commands and tool calls) and their failures, without secrets."""

import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import PurePath
from typing import TypeVar

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.features.memory.tokenizer import terms
from agent_core.features.tools.guard import only_reads
from agent_core.store import Conflict, Op
from agent_core.tool import Call
from agent_core.util.language import N_, tr
from agent_core.util.masking import Masker
from agent_core.util.text import clip, encodable, one_line

Value = TypeVar("Value")
LINE = 300  # characters of an action, a cause or a fix
NO_OUTPUT = N_("No output.")
_ERROR = r"(?i)error|fatal|fail|denied|not found|no such|cannot|can't|missing|invalid|refus"
_UNKNOWN = r"(?i)not found|no such|there is no|not exist|unknown|unrecogni|invalid|is not a|no rule"
_READ_ONLY = (
    r"(?:read_file|glob|recall|skill|more_tools|web_fetch|which|uname|cmp|jq|git rev-parse)"
    r"(?: [^;&|>]*)?|date|whoami|git (?:branch|tag|remote)(?: -[avr]+)*"
)
_PREFIX = r"(?:cd \S+ ?(?:&&|;) ?|\w+=\S* |sudo |time )*+"


def scrubbed(mask: Masker, text: str) -> str:
    """Without known secrets, or the credentials that command lines and addresses carry."""
    return mask.credentials(encodable(text).replace("\0", ""))


def brief(mask: Masker, text: str) -> str:
    return one_line(scrubbed(mask, text[:10_000]), LINE)


def cause_in(mask: Masker, output: str) -> str:
    """The last lines that speak of an error, or else the last ones."""
    plain = re.sub(r"\x1b\[[\d;]*+m", "", clip(mask.secrets(output), 6000))
    plain = re.sub(r'(?m)^<data from="[^"\n]*">$|^</data>$', "", plain)  # our own marks
    lines = [line for line in scrubbed(mask, plain).splitlines() if line.strip()]
    errors = [line for line in lines if re.search(_ERROR, line)]
    return " ".join(one_line(line, LINE // 2) for line in (errors or lines)[-2:]) or NO_OUTPUT


def action_of(call: Call) -> str:
    """A command, or a tool's name with its paths and URLs. Prose and contents are not kept."""
    if call.name == "bash":
        return str(call.input.get("command"))
    targets = (
        f"{name}={value}"
        for name, value in call.input.items()
        if name not in ("text", "content") and isinstance(value, str)
        if re.fullmatch(r"[!-~]{1,200}", value) or name == "path"
    )
    return " ".join([call.name, *targets])


def program_of(action: str) -> str:
    return re.sub(f"^{_PREFIX}", "", action).partition(" ")[0].rpartition("/")[2]


@lru_cache(maxsize=4096)
def words_in(text: str) -> frozenset[str]:
    return frozenset(terms(text))


def similarity(one: str, other: str) -> float:
    """The share of their words that two actions have in common."""
    a, b = words_in(one), words_in(other)
    return 1 if one == other else len(a & b) / max(len(a | b), 1)


def is_read_only(action: str) -> bool:
    return only_reads(action) or bool(re.fullmatch(_READ_ONLY, action))


def corrects(success: str, failed: str, cause: str) -> bool:
    """Whether `success` differs from `failed` only in the word or option that the error names."""
    old, new = ([re.sub(r"^\w+=", "", word) for word in a.split()] for a in (failed, success))
    shared = set(old) & set(new)
    gone, added = ([word for word in words if word not in shared] for words in (old, new))
    if not gone:
        option = "".join(added[:1])
        asked = option in re.findall(r"--[\w-]+", cause)
        return asked and option not in ("--help", "--version")
    if len(gone) > 1 or len(added) > 1 or gone[0] not in cause or not re.search(_UNKNOWN, cause):
        return False
    if not added:
        return gone[0].startswith("-")
    wrong, right = PurePath(gone[0]).stem, PurePath(added[0]).stem
    return sorted(wrong) == sorted(right) or SequenceMatcher(None, wrong, right).ratio() >= 0.85


async def transact(ctx: Context, plan: Callable[[], Awaitable[tuple[Value, list[Op]]]]) -> Value:
    """Commit the steps that `plan` gives, planning again if a parallel call commits first."""
    for _ in range(50):
        value, steps = await plan()
        with suppress(Conflict):
            await ctx.commit(*steps)
            return value
    raise Problem(tr("Too much is going on at once. Try again."))
