"""Rates how hard a message is from its words. An unclear one is never rated as small talk."""

import re
from collections.abc import Iterable

from agent_core.features.routing import vocabulary
from agent_core.util.language import N_
from agent_core.util.words import words

SMALL_TALK, ORDINARY, HARD = range(3)
SAMPLE = 500  # characters of each end of a long text, where the request usually stands
LONG = (500, 2000)  # a text gets a point of difficulty for each length that it passes
MAX_CHAT_WORDS = 24
MAX_FOLLOW_UP_WORDS = 20
_CLAUSE = re.compile(r"[^\n.,;:!?。，；：！？、~～…]+[?？]?")
_NOTATION = re.compile(r"[`=+{}\[\]\\$%|_]|\w[/*^<>]\w|\d[ -]?\D?[ -]?\d.{0,200}[?？]")
_QUESTION_WORDS = ("what", "whats", "why", "how", "when", "where", "which", "who", "can", "is")
#: Points for mathematics, code, and a list of demands.
_SIGNS = (
    (2, re.compile(r"\\(?:frac|sum|int|sqrt|lim|math|begin|leq|geq)|[∫∑√≤≥∈∀]|[a-z)]\^[\d{(nk]")),
    (1, re.compile(r"```|[;{]\n|\n {4}\w|\w\(\)")),
    (1, re.compile(r"\n(?:3[.)、]|[-*] [^\n]{1,200}\n[-*] )")),
)


def judge(text: str) -> tuple[int, str]:
    """The difficulty, and the reason for it."""
    sample = _plain(text if len(text) <= 2 * SAMPLE else f"{text[:SAMPLE]}\n{text[-SAMPLE:]}")
    found = words(sample)
    terms = {*found, *(() if sample.isascii() else vocabulary.CHINESE_TERM.findall(sample))}
    points = sum(vocabulary.WEIGHTS[term] for term in terms & vocabulary.WEIGHTS.keys())
    if not points and len(found) <= MAX_CHAT_WORDS and len(text) < 200 and _is_small_talk(sample):
        return SMALL_TALK, N_("It looked like small talk.")
    points += sum(len(text) > length for length in LONG)
    points += sum(worth for worth, sign in _SIGNS if sign.search(sample))
    if points >= 3:
        return HARD, N_("It looked like hard work.")
    return ORDINARY, N_("It looked like ordinary work.")


def judge_with_quotes(text: str, notes: Iterable[str]) -> tuple[int, str]:
    """As `judge`, for a message whose notes may hold quoted or forwarded text inside `<data>`."""
    level, reason = judge(text)
    quotes = [
        note.partition("\n")[2].removesuffix("</data>")
        for note in notes
        if note.startswith("<data ")
    ]
    if not quotes or _is_pleasantry(text):
        return level, reason
    quoted = max(judge(quote)[0] for quote in quotes)
    # A question that stands by itself is not made hard by the talk around it.
    if words(text[:400]) and not refers_back(text, level, recent=False):
        quoted = min(quoted, ORDINARY)
    return (quoted, N_("The quoted text looked like work.")) if quoted > level else (level, reason)


def _is_pleasantry(text: str) -> bool:
    """Whether it only greets, thanks or praises, and so asks nothing about what it quotes."""
    rest, greetings = vocabulary.COURTESY.subn(" ", _plain(text[:400]))
    found = words(rest)
    if not found:
        return bool(greetings)
    return vocabulary.PRAISE.issuperset(found) and "?" not in rest


def is_assent(text: str) -> bool:
    """Whether it says no more than "yes, go on", which means nothing without what came before."""
    found = set(words(_plain(text[:200])))
    return bool(found & vocabulary.ASSENT) and found <= vocabulary.ASSENT | vocabulary.FILLER


def refers_back(text: str, level: int, *, recent: bool) -> bool:
    """Whether a message of this difficulty goes on with the task before."""
    rest, greetings = vocabulary.COURTESY.subn(" ", _plain(text[:400]))
    found = words(rest)
    if len(found) > MAX_FOLLOW_UP_WORDS:
        return False
    points_back = is_assent(rest) or not vocabulary.BACKWARD.isdisjoint(found)
    if level != SMALL_TALK:
        return points_back or (recent and (len(found) <= 4 or found[0] in vocabulary.OPENERS))
    if vocabulary.PASTIME.search(rest) or (found and vocabulary.PRAISE.issuperset(found)):
        return False
    # In the middle of a task, "I have two" or a thumbs-up may be the answer to a question.
    return points_back or (recent and (not greetings or not vocabulary.ASSENT.isdisjoint(found)))


def _plain(text: str) -> str:
    return text.lower().replace("'", "").replace("’", "")


def _is_small_talk(text: str) -> bool:
    """Whether every clause, without its greetings, is made of everyday words but for a few."""
    if _NOTATION.search(text):
        return False
    rest, greetings = vocabulary.COURTESY.subn(" ", text)
    for clause in _CLAUSE.findall(rest):
        bare, asks = vocabulary.WRAPPER.subn(" ", clause)
        found = words(bare)
        if not vocabulary.WORK.isdisjoint(found) or vocabulary.WORK_PHRASE.search(clause):
            return False
        asks += clause[-1] in "?？" or (found[0] if found else "") in _QUESTION_WORDS
        if vocabulary.PASTIME.search(bare):
            allowed = 5
        elif not vocabulary.YOU.isdisjoint(found):
            allowed = 2 if vocabulary.ME.isdisjoint(found) else 1
        else:  # a remark about oneself, or a name after a greeting
            personal = not vocabulary.ME.isdisjoint(found) or (greetings and len(found) == 1)
            allowed = 1 if personal and not asks else 0
        # A single character counts half, since most Chinese words have two.
        unusual = (0.5 if len(w) == 1 else 1 for w in found if w not in vocabulary.EVERYDAY)
        if sum(unusual) > allowed:
            return False
    return True
