"""Splits a text into search terms, names and passages, without a model."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cache

from agent_core.util.text import digest
from agent_core.util.words import pieces

PASSAGE = 600  # characters
_STOP = (
    "a about after again all also am an and any are as at be because been before being both but by "
    "can could d did didn do does doesn doing don during each for from had has have having he her "
    "here hers herself him himself his how i if in into is isn it its just ll m me more most my "
    "myself no nor not of on once only or other our ours out over own re s she should so some such "
    "t than that the their theirs them then there these they this those through to too until up us "
    "user ve very was we were what when where which while who whom why will with would you your "
    "的 了 是 我 你 他 她 它 们 在 有 和 吗 呢 吧 啊 这 那 个 什 么 就 都 也 不 把 "
    "什么 我们 我的 用户 私"
)
STOP = frozenset(_STOP.split())
_IRREGULAR = (  # forms that the stemmer does not know
    "ate:eat became:become began:begin bought:buy broke:break broken:break brought:bring "
    "built:build came:come caught:catch children:child chose:choose chosen:choose drank:drink "
    "drew:draw driven:drive drove:drive eaten:eat felt:feel flew:fly forgot:forget found:find "
    "gave:give given:give gone:go got:get grew:grow heard:hear held:hold kept:keep knew:know "
    "lost:lose made:make meant:mean men:man met:meet paid:pay ran:run said:say sang:sing saw:see "
    "seen:see sent:send slept:sleep sold:sell spent:spend spoke:speak swam:swim taken:take "
    "taught:teach thought:think told:tell took:take went:go women:woman won:win wore:wear "
    "written:write wrote:write"
)
_BASE = dict(pair.split(":") for pair in _IRREGULAR.split())
_FILLERS = frozenset(["the", "an", "a", "user", "user's", "i", "i'm", "my", "am", "is", "are"])
_SIGN = r"(?:[^\w\0-\x7f]|[\uff9e\uff9f])"  # whatever may normalise to a combining mark


@cache
def _stemmer() -> Callable[[list[str]], list[str]]:
    import Stemmer

    stems: Callable[[list[str]], list[str]] = Stemmer.Stemmer("english").stemWords
    return stems


def folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    # Normalising sorts each run of combining marks, at a cost of its length squared.
    text = re.sub(rf"({_SIGN}{{30}}){_SIGN}+", r"\1", text)
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))
    return unicodedata.normalize("NFC", bare).casefold().replace("’", "'")


def terms(text: str) -> list[str]:
    """Stems without stop words. Scripts without spaces give bigrams and single Han characters."""
    found = []
    for run, word in pieces(folded(text)):
        if len(run) > 1:
            found += [run[at : at + 2] for at in range(len(run) - 1)]
            found += [character for character in run if "\u3400" <= character <= "\u9fff"]
        else:
            found.append(run or word[:40])
    return _stemmer()([_BASE.get(term, term) for term in found if term not in STOP])


def wording(text: str) -> str:
    """A digest that duplicates share. Order, negations and symbols count: they change meaning."""
    words = [word.strip(".,!?;:\"'*`。、") for word in folded(text).split()]
    return digest(" ".join(_stemmer()([w for w in words if w and w not in _FILLERS])) or text)


def names_in(text: str) -> list[str]:
    """The people, projects and things that a sentence names, going by its capitals."""
    names = []
    for match in re.finditer(r"\b[A-ZÀ-ÞА-Я][\w-]++(?: [A-ZÀ-ÞА-Я][\w-]++)*+", text):
        words = [word for word in match[0].split() if word.lower() not in STOP]
        if len(words) == 1 and text.startswith(words[0]) and not match.start():
            # A first word may be a verb ("Likes tea"). In "Atlas runs" or "Atlas's" it is a name.
            follows = re.match(r"['’]s|\s(?!as\b)\w+(?:s|ed)\b", text[match.end() :])
            if words[0].endswith(("s", "ed", "ing", "ly")) and not follows:
                continue
        if words:
            names.append(" ".join(words))
    return names


def passages(text: str, length: int = PASSAGE) -> Iterator[str]:
    """The text as lines of at most `length` characters, cut after a sentence where one ends."""
    text, start = " ".join(text.split()), 0
    while start < len(text):
        end = start + length
        if end < len(text):
            half = start + length // 2
            stop = max(text.rfind(mark, half, end) for mark in (". ", "? ", "! ", "。"))
            end = (stop + 1) or (text.rfind(" ", half, end) + 1) or end
        if passage := text[start:end].strip():
            yield passage
        start = end
