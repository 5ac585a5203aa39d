"""Chooses the few passages that match a message well enough to be sent unasked.

The thresholds were set with bench/documents.py.
"""

import asyncio
import re
from contextlib import suppress

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.features.memory.embeddings import Embedder, near
from agent_core.features.memory.index import Index, Scores
from agent_core.features.memory.library import Passage, Source
from agent_core.features.memory.search import Search
from agent_core.features.memory.tokenizer import terms
from agent_core.features.routing.difficulty import SMALL_TALK, judge

MAX_PASSAGES, CANDIDATES, MAX_SOURCES = 3, 12, 8
POSTINGS = 2000  # read from one index, however large it is
NEAR_BEST = 0.7  # the share of the best score that the others need
#: The keyword score that a passage needs, by whether the message asks something and whether
#: several of its words are in the passage. A word of the heading alone scores 1.4.
NEEDED = {(True, True): 0.25, (True, False): 0.45, (False, True): 0.6, (False, False): 1.2}
#: With embeddings, a cosine that suffices, and one below which shared words are chance.
SAME_MEANING, OTHER_MEANING = 0.45, 0.25
MEANING_SECONDS, MAX_COMPARED = 0.2, 10_000
_ASKS = re.compile(
    r"(?i)[?？¿؟]|[吗呢哪]|什么|怎么|多少|\b(?:how|where|when|which|who)\b"
    r"|^\W*(?:what|why|is|are|can|could|may|do|does|should)\b"
)


async def matching(ctx: Context, search: Search, sources: list[Source], text: str) -> list[Passage]:
    if not (words := set(terms(text := text[:2000]))) or judge(text)[0] == SMALL_TALK:
        return []
    found, asks = list[tuple[float, Passage]](), bool(_ASKS.search(text))
    for source in sources[:MAX_SOURCES]:
        index = source.documents.index
        if not (head := await index.head()):
            continue
        keywords = await index.match(head, text, POSTINGS)
        cosines = await _by_meaning(search.embedder, index, head["count"], text)
        scores = {
            number: keywords.get(number, 0) + 2 * cosines.get(number, 0)
            for number in {*keywords, *cosines}
            if keywords.get(number, 0) >= NEEDED[asks, True]
            or cosines.get(number, 0) >= SAME_MEANING
        }
        for passage in await search.library.passages(ctx, source, scores, CANDIDATES):
            shared, cosine = len(words & {*terms(passage.text)}), cosines.get(passage.number)
            worded = shared and keywords.get(passage.number, 0) >= NEEDED[asks, shared > 1]
            if worded if cosine is None else cosine >= (OTHER_MEANING if worded else SAME_MEANING):
                found.append((scores[passage.number], passage))
    found.sort(key=lambda pair: -pair[0])
    return [passage for score, passage in found[:MAX_PASSAGES] if score >= NEAR_BEST * found[0][0]]


async def _by_meaning(embedder: Embedder | None, index: Index, count: int, text: str) -> Scores:
    """Nothing if that would take long, as while the model loads or is busy indexing."""
    if embedder and embedder.waiting < 4 and count <= MAX_COMPARED:
        with suppress(TimeoutError, Problem):
            async with asyncio.timeout(MEANING_SECONDS):
                return await near(embedder, index, (await embedder.encode([text]))[0])
    return {}
