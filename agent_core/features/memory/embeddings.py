"""Search by meaning, with a model that runs on this machine. It needs the `embeddings` extra."""

import asyncio
import time
from base64 import b64decode, b64encode
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_core.errors import Problem
from agent_core.features.memory.index import Index, Scores, best
from agent_core.features.memory.tokenizer import terms
from agent_core.history.conversation import numbered
from agent_core.store import Conflict

BATCH = 32
MAX_COMPARED = 50_000  # the newest items of an index
MAX_NEAR = 500
RETRY_SECONDS = 3600


class Embedder:
    """A vector is stored as signed bytes, in base 64."""

    def __init__(self, name: str, cache: Path) -> None:
        self.name, self._cache = name, cache
        self._model: Any = None
        self._fault, self._retry_at = "", 0.0
        self._thread = ThreadPoolExecutor(1, "embeddings")
        self.waiting = 0  # texts that are being encoded, or wait for that

    def _load(self) -> Any:
        from fastembed import TextEmbedding
        from fastembed.common.model_description import ModelSource, PoolingType

        if all(known["model"] != self.name for known in TextEmbedding.list_supported_models()):
            source = ModelSource(hf=self.name)
            TextEmbedding.add_custom_model(self.name, PoolingType.MEAN, True, source, dim=0)
        folder = self.name if Path(self.name).is_absolute() else None
        return TextEmbedding(self.name, cache_dir=str(self._cache), specific_model_path=folder)

    def _encode(self, texts: list[str]) -> list[str]:
        if not self._model and time.time() > self._retry_at:
            try:
                self._model = self._load()
            except Exception as error:
                self._fault, self._retry_at = str(error), time.time() + RETRY_SECONDS
        if not self._model:
            raise Problem(
                f"The embedding model {self.name} could not be loaded ({self._fault}). Check the "
                "network and MINICLAW_EMBEDDING_MODEL. Search goes on by keywords."
            )
        vectors = (v * (127 / abs(v).max()) for v in self._model.embed(texts))
        return [b64encode(v.round().astype("int8").tobytes()).decode() for v in vectors]

    async def encode(self, texts: list[str]) -> list[str]:
        self.waiting += len(texts)
        try:
            return await asyncio.wrap_future(self._thread.submit(self._encode, texts))
        finally:
            self.waiting -= len(texts)

    def cosines(self, query: str, vectors: list[str]) -> list[float]:
        import numpy

        data = numpy.frombuffer(b"".join(map(b64decode, [query, *vectors])), "int8")
        rows = data.reshape(len(vectors) + 1, -1).astype("float32")
        rows /= numpy.linalg.norm(rows, axis=1, keepdims=True)
        return list((rows[1:] @ rows[0]).tolist())


async def embed_new(
    commit: Callable[..., Awaitable[None]], embedder: Embedder, index: Index
) -> None:
    """Give each item its vector. Each batch is kept, so this may be cancelled at any time."""
    while True:
        cursor = await index.root.get("embedded")
        start = cursor[1] if cursor and cursor[0] == embedder.name else 0
        if not (rows := await index.items.range(numbered(start), limit=BATCH)):
            return
        vectors = await embedder.encode([item["text"] for _, item in rows])
        steps = [index.root.expect("embedded", cursor)]
        for (key, item), vector in zip(rows, vectors, strict=True):
            # A very short message, such as a greeting, gets no vector: it would match any query.
            if "role" not in item or len(terms(item["text"])) > 2:
                steps += [index.items.expect(key, item), index.vectors.put(key, vector)]
            else:
                steps.append(index.vectors.delete(key))
        end = int(rows[-1][0]) + 1
        with suppress(Conflict):  # one was forgotten meanwhile, or another process was quicker
            await commit(*steps, index.root.put("embedded", (embedder.name, end)))


async def near(embedder: Embedder, index: Index, query: str) -> Scores:
    """The cosine similarities of the items nearest to the vector `query`."""
    cursor, scores = await index.root.get("embedded"), Scores()
    # Past the cursor there may be vectors of the model that was used before.
    end = numbered(cursor[1]) if cursor and cursor[0] == embedder.name else ""
    while len(scores) < MAX_COMPARED and (
        rows := await index.vectors.range("", end, limit=1000, reverse=True)
    ):
        cosines = await asyncio.to_thread(embedder.cosines, query, [vector for _, vector in rows])
        scores.update(zip((int(key) for key, _ in rows), cosines, strict=True))
        end = rows[-1][0]
    return {number: scores[number] for number in best(scores, MAX_NEAR)}
