"""How often a keyword search for an XQuAD question has the sentence with its answer among 5 hits.

    python bench/xquad.py PATH/xquad.de.json ...

XQuAD (Artetxe et al., 2020; github.com/google-deepmind/xquad) is not part of this project.
"""

import asyncio
import json
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from agent_core.features.memory.index import Index, best
from agent_core.store import open_store


async def measure(path: Path, home: Path) -> float:
    store, questions = await open_store(home, ""), []
    index = Index(store.space("sentences"))
    for article in json.loads(path.read_bytes())["data"]:
        for paragraph in article["paragraphs"]:
            found = list(re.finditer(r"(?s).+?(?:[.?!।] |$)", paragraph["context"]))
            numbers, steps = await index.change(await index.head(), [{"text": s[0]} for s in found])
            await store.commit(*steps)
            for asked in paragraph["qas"]:
                before = sum(s.end() <= asked["answers"][0]["answer_start"] for s in found)
                questions.append((asked["question"], numbers.start + before))
    head = await index.head() or {}
    hits = [want in best(await index.match(head, text, 20_000), 5) for text, want in questions]
    await store.close()
    return sum(hits) / len(hits)


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with TemporaryDirectory() as home:
            print(f"{Path(name).name}: {asyncio.run(measure(Path(name), Path(home))):.3f}")
