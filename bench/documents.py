"""Which passages of a FAQ come with a message, and how long choosing them takes.

    python bench/documents.py [--half tune|report] [--embeddings MODEL]

The FAQ and the messages are in faq.toml. The large FAQ has a hundred times as many entries.
"""

import argparse
import asyncio
import time
import tomllib
from itertools import product
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from agent_core.feature import Question
from agent_core.features.documents.citing import Citing
from agent_core.features.memory.embeddings import Embedder
from gateway.config.settings import Settings
from gateway.runtime import open_gateway

DATA = tomllib.loads(Path(__file__).with_name("faq.toml").read_text(encoding="utf-8"))


def faq(large: bool) -> str:
    entries, filler = [row[:2] for row in DATA["faq"]], DATA["filler"]
    every = product(filler["things"].split(", "), filler["places"].split(", "), filler["forms"])
    for number, (thing, place, form) in enumerate(every if large else ()):
        entry = [part.format(thing=thing, place=place, n=2 + number % 7) for part in form]
        entries.insert(number * 7919 % len(entries), entry)  # so that no place is favoured
    return "\n\n".join(f"## {question}\n\n{answer}" for question, answer in entries)


async def measure(home: Path, large: bool, half: int, embedder: Embedder | None) -> None:
    (folder := home / "documents").mkdir()
    size = (folder / "faq.md").write_text(faq(large), encoding="utf-8")
    settings = Settings.model_validate({"home": home, "model": "echo", "documents": folder})
    async with open_gateway(settings) as gateway:
        search, ctx = gateway.features.memory.finder, await gateway.contexts.host()
        citing = next(each for each in gateway.features.all if isinstance(each, Citing))
        search.embedder, began, times = embedder, time.perf_counter(), list[float]()
        if faults := await search.catch_up(ctx):
            raise SystemExit(faults[0])
        print(f"{size:,} characters, indexed in {time.perf_counter() - began:.1f} s")

        async def sent_with(text: str) -> str:
            question, began = Question(text), time.perf_counter()
            await citing.before_turn(ctx, question)
            times.append(1000 * (time.perf_counter() - began))
            return "".join(question.notes)

        for kind, column in ("short rewordings", 2), ("chatty rewordings", 3):
            rows = DATA["faq"][half::2]
            sent = [await sent_with(row[column]) for row in rows]
            right = sum(row[1] in notes for row, notes in zip(rows, sent, strict=True))
            wrong = sum(map(bool, sent)) - right
            print(f"  {kind}: the right passage for {right} of {len(rows)}, only others {wrong}")
        cut = len(times)
        for kind in ("small_talk", "other_requests"):
            sent = [await sent_with(text) for text in DATA[kind][half::2]]
            print(f"  {kind.replace('_', ' ')}: nothing for {sent.count('')} of {len(sent)}")
        p50, p95 = median(times[:cut]), quantiles(times[:cut], n=20)[-1]
        print(f"  time added to a question: median {p50:.1f} ms, 95th percentile {p95:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure the passages that come with a message.")
    parser.add_argument("--half", choices=["tune", "report"], default="report")
    parser.add_argument("--embeddings", metavar="MODEL")
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache/miniclaw-models")
    given = parser.parse_args()
    embedder = Embedder(given.embeddings, given.cache) if given.embeddings else None
    for large in (False, True):
        with TemporaryDirectory() as home:
            asyncio.run(measure(Path(home), large, given.half == "report", embedder))


if __name__ == "__main__":
    main()
