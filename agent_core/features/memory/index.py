"""An inverted index of numbered texts, kept in the store and ranked by BM25.

    NAME          "head": {next, count, length, version, thread}
    NAME/items    by number: {text, about?, ...}; `about` lists further words that find it
    NAME/terms    "TERM": [items that have it, the newest postings]
                  "TERM NUMBER": older postings, up to that item
    NAME/vectors  by number, when embeddings are on

A posting is number * 10,000 + occurrences * 1,000 + the item's length in terms.
"""

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from agent_core.features.memory.tokenizer import index_terms, query_terms
from agent_core.history.conversation import numbered
from agent_core.store import Json, Op, Space

Scores = dict[int, float]
CHUNK = 64  # postings in an older row; the newest row has up to half as many again
MAX_TERMS = 48
K1, B = 1.2, 0.2  # BM25's term saturation and length normalisation
#: By offset, the share of a score that nearby items get: an answer seldom repeats its question.
NEIGHBOURS = {-2: 0.3, -1: 0.5, 1: 0.7, 2: 0.4}
GAP = 3  # unused numbers between two threads (conversations or files), so they are no neighbours


def terms_of(item: Json) -> list[str]:
    return index_terms(" ".join([item["text"], *item.get("about", ())]))


class Index:
    def __init__(self, root: Space) -> None:
        self.root = root
        self.items, self._terms, self.vectors = map(root.below, ("items", "terms", "vectors"))

    async def head(self) -> Json | None:
        head: Json | None = await self.root.get("head")
        return head

    async def read(self, numbers: Iterable[int]) -> dict[int, Json]:
        wanted = list(numbers)
        found = await self.items.get_many([numbered(number) for number in wanted])
        return {number: item for number, item in zip(wanted, found, strict=True) if item}

    async def change(
        self,
        head: Json | None,
        add: Sequence[Json] = (),
        remove: Mapping[int, Json] = {},
        thread: str = "",
    ) -> tuple[range, list[Op]]:
        """The new items' numbers, and steps that conflict if the index has changed since `head`."""
        now: Json = dict(head or {"next": 1, "count": 0, "length": 0, "version": 0, "thread": ""})
        first = now["next"] + GAP * (thread != now["thread"])
        numbers, steps = range(first, first + len(add)), [self.root.expect("head", head)]
        fresh, stale = defaultdict[str, list[int]](list), defaultdict[str, set[int]](set)
        for number, item in zip(numbers, add, strict=True):
            words = terms_of(item)
            now["length"] += len(words)
            for term, count in Counter(words).items():
                fresh[term].append(number * 10_000 + min(count, 9) * 1000 + min(len(words), 999))
            steps.append(self.items.put(numbered(number), item))
        for number, item in remove.items():
            words = terms_of(item)
            now["length"] -= len(words)
            for term in words:
                stale[term].add(number)
            steps += [self.items.delete(numbered(number)), self.vectors.delete(numbered(number))]
        touched = list(fresh.keys() | stale.keys())
        for term, row in zip(touched, await self._terms.get_many(touched), strict=True):
            steps += await self._revise(term, row or (0, []), fresh[term], stale[term])
        now.update(next=numbers.stop, thread=thread, version=now["version"] + 1)
        now["count"] += len(add) - len(remove)
        return numbers, [*steps, self.root.put("head", now)]

    async def _revise(
        self, term: str, row: tuple[int, list[int]], fresh: list[int], stale: set[int]
    ) -> list[Op]:
        (count, newest), space, steps = row, self._terms, []
        older = stale - {posting // 10_000 for posting in newest} if stale else stale
        while older and (rows := await space.range(f"{term} {min(older):08}", f"{term}!", limit=1)):
            key, postings = rows[0]
            kept = [posting for posting in postings if posting // 10_000 not in older]
            steps.append(space.put(key, kept) if kept else space.delete(key))
            older = {number for number in older if number > int(key[-8:])}
        newest = [posting for posting in newest if posting // 10_000 not in stale] + fresh
        while len(newest) > CHUNK * 3 // 2:
            chunk, newest = newest[:CHUNK], newest[CHUNK:]
            steps.append(space.put(f"{term} {chunk[-1] // 10_000:08}", chunk))
        count += len(fresh) - len(stale)
        return [*steps, space.put(term, (count, newest)) if count > 0 else space.delete(term)]

    async def match(self, head: Json, query: str, effort: int, *, spread: bool = False) -> Scores:
        """An item with every word of the query scores near 1, so that indexes can be compared.

        At most `effort` postings are read, of the rarest terms and the newest items first.
        With `spread`, a match also counts for the items around it.
        """
        wanted = await query_terms(query[:2000], MAX_TERMS, self._terms.get_many)
        found = zip(wanted, await self._terms.get_many(wanted), strict=True)
        rows = sorted((row[0], term, row[1]) for term, row in found if row)
        total, scores = head["count"], defaultdict[int, float](float)
        idf = {term: math.log(1 + (total + 1) / (count + 0.5)) for count, term, _ in rows}
        whole = sum(idf.values()) + (len(wanted) - len(rows)) * math.log(2 + total)
        base = K1 * (1 - B)
        slope = K1 * B * total / max(1, head["length"])
        for place, (count, term, postings) in enumerate(rows):
            share = effort // min(2, len(rows) - place)
            if count > len(postings) and (chunks := (share - len(postings)) // CHUNK) > 0:
                older = await self._terms.range(f"{term} ", f"{term}!", limit=chunks, reverse=True)
                postings = [posting for _, chunk in older for posting in chunk] + postings
            postings = postings[max(0, len(postings) - share) :]
            effort -= len(postings)
            weight, own = idf[term] * (1 + K1) / whole, {}
            for posting in postings:
                times = posting // 1000 % 10
                own[posting // 10_000] = weight * times / (times + base + slope * (posting % 1000))
            for number, score in (with_neighbours(own) if spread else own).items():
                scores[number] += score
            if len(postings) > 1000:
                await asyncio.sleep(0)
        return scores


def with_neighbours(own: Scores) -> Scores:
    scores = dict(own)
    for step, share in NEIGHBOURS.items():
        for number, score in own.items():
            if score * share > scores.get(number + step, 0):
                scores[number + step] = score * share
    return scores


def best(scores: Scores, most: int) -> list[int]:
    """The newer wins a tie."""
    return sorted(sorted(scores, reverse=True), key=scores.__getitem__, reverse=True)[:most]
