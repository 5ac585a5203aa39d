"""Turns the Messages API's blocks into Chat Completions' messages, and its chunks into blocks."""

import re
import secrets
from collections.abc import AsyncIterator, Iterable
from time import monotonic

from pydantic_core import to_json

from agent_core.history.records import THINKING, brief, text_block
from agent_core.model.reply import THINKING_TOKENS_A_SECOND, Reply, StreamError, events_in, parse
from agent_core.store import Json
from agent_core.turn.events import Listener, Text, Thinking

NOT_SHOWN = {
    "image": "[A picture was here, which you cannot see. Say so if it matters.]",
    "document": "[A PDF was here, which you cannot see. read_file gives a saved one as text.]",
    "web_search_tool_result": "[The search's results are left out.]",
}
#: What stands in for the reasoning of another model, where a server insists on some.
STAND_INS: Json = {
    "reasoning_content": " ",
    "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}},
}
_STOPS = {"length": "max_tokens", "content_filter": "refusal"}
#: Every provider accepts such an id, and it is too long to be a counter that comes again.
_GOOD_ID = re.compile(r"[A-Za-z0-9_-]{12,40}")


def functions(tools: Iterable[Json]) -> list[Json]:
    return [
        {
            "type": "function",
            "function": {
                "name": tool["name"],
                "description": tool.get("description", ""),
                "parameters": tool["input_schema"],
            },
        }
        for tool in tools
    ]


def chat_messages(system: str, messages: list[Json], replays: str, *, pictures: bool) -> list[Json]:
    """Neighbours of one role are merged, since many chat templates insist that roles alternate."""
    merged: list[tuple[str, list[Json]]] = []
    for message in messages:
        if merged and merged[-1][0] == message["role"]:
            merged[-1] = (message["role"], merged[-1][1] + message["content"])
        else:
            merged.append((message["role"], message["content"]))
    chat: list[Json] = [{"role": "system", "content": system}]
    for role, blocks in merged:
        if len(blocks) == 1 and blocks[0]["type"] == "text" and (role == "user" or not replays):
            chat.append({"role": role, "content": blocks[0]["text"]})  # as most are
        elif role == "user":
            chat += _from_user(blocks, pictures)
        else:
            chat.append(_from_assistant(blocks, replays))
    return chat


def _words(block: Json) -> str:
    kind = block["type"]
    return str(block["text"] if kind == "text" else NOT_SHOWN.get(kind) or brief([block]))


def _from_user(blocks: list[Json], pictures: bool) -> list[Json]:
    """A tool's message holds only text, so its pictures follow in one from the user."""
    chat, rest = list[Json](), list[Json]()
    for block in blocks:
        if block["type"] != "tool_result":
            rest.append(block)
            continue
        inner = block.get("content") or ""
        parts = [text_block(inner)] if isinstance(inner, str) else inner
        shown = [part for part in parts if pictures and part["type"] == "image"]
        text = "\n".join("[The picture follows.]" if p in shown else _words(p) for p in parts)
        text = f"Error: {text}" if block.get("is_error") else text or "(nothing)"
        chat.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": text})
        rest += shown
    if pictures and any(block["type"] == "image" for block in rest):
        chat.append({"role": "user", "content": list(map(_part, rest))})
    elif rest:
        chat.append({"role": "user", "content": "\n\n".join(map(_words, rest))})
    return chat


def _part(block: Json) -> Json:
    if block["type"] != "image":
        return text_block(_words(block))
    source = block["source"]
    url = source.get("url") or f"data:{source['media_type']};base64,{source['data']}"
    return {"type": "image_url", "image_url": {"url": url}}


def _from_assistant(blocks: list[Json], replays: str) -> Json:
    texts, calls, replay = [], list[Json](), STAND_INS.get(replays)
    for block in blocks:
        if block["type"] == "tool_use":
            function = {"name": block["name"], "arguments": to_json(block["input"]).decode()}
            calls.append({"id": block["id"], "type": "function", "function": function})
        elif block["type"] in THINKING:
            replay = block.get(replays) or replay
        else:
            texts.append(_words(block))
    message: Json = {"role": "assistant", "content": "".join(texts) or None}
    if calls:
        message["tool_calls"] = calls
    if replays == "extra_content":  # Gemini signs the first call
        for call in calls[:1]:
            call[replays] = replay
    elif replay:
        message[replays] = replay
    return message


class ChunkReader:
    """Assembles one reply. What `replays` names is kept in a thinking block."""

    def __init__(self, reply: Reply, emit: Listener, replays: str) -> None:
        self._reply, self._emit, self._replays = reply, emit, replays
        self._text, self._thought, self._details = list[str](), list[str](), list[Json]()
        self._calls: list[Json] = []
        self._usage: Json = {}
        self._finish = ""
        self._began, self._first_word = monotonic(), 0.0

    async def read(self, chunks: AsyncIterator[bytes]) -> None:
        try:
            async for events in events_in(chunks):
                if text := "".join([self._take(event) for event in events]):
                    self._text.append(text)
                    self._emit(Text(text))
        finally:
            self._reply.usage = self._counts()
        if not self._finish:
            raise StreamError("the stream ended early")
        self._assemble()

    def _take(self, event: Json) -> str:
        """Apply one chunk, and return the answer's text that it carries."""
        if event.get("error"):
            raise StreamError(to_json(event).decode())
        self._usage = event.get("usage") or self._usage
        if not (choices := event.get("choices")):
            return ""
        self._finish = choices[0].get("finish_reason") or self._finish
        delta = choices[0].get("delta") or {}
        text: str = delta.get("content") or ""
        if len(delta) > 1 or not text:
            if thought := delta.get("reasoning_content") or delta.get("reasoning"):
                self._thought.append(thought)
                self._emit(Thinking(thought))
            for detail in delta.get("reasoning_details") or ():
                self._take_detail(detail)
            for piece in delta.get("tool_calls") or ():
                self._take_call(piece)
            if delta.get("refusal"):
                self._reply.stop_reason = "refusal"
        if not self._first_word and (text or self._thought or self._calls):
            self._first_word = monotonic()
        return text

    def _take_detail(self, detail: Json) -> None:
        last = self._details[-1] if self._details else {}
        if last.get("type") == detail.get("type") == "reasoning.text":
            text = (last.get("text") or "") + (detail.get("text") or "")
            last |= {name: value for name, value in detail.items() if value} | {"text": text}
        else:
            self._details.append(detail)

    def _take_call(self, piece: Json) -> None:
        """Some servers give no index, or the same one to every call. A new id then tells."""
        index, name, function = piece.get("index"), piece.get("id"), piece.get("function") or {}
        call = next((call for call in reversed(self._calls) if call["index"] == index), None)
        if not call or (function.get("name") and name and name != call["id"]):
            self._calls.append(call := {"index": index, "id": name, "name": "", "arguments": []})
        call["name"] = function.get("name") or call["name"]
        given = function.get("arguments") or ""
        call["arguments"].append(given if isinstance(given, str) else to_json(given).decode())
        call["extra_content"] = piece.get("extra_content") or call.get("extra_content")

    def _counts(self) -> Json:
        """As the Messages API reports them. Without a report, the client estimates the prompt."""
        usage = self._usage
        prompt, output = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
        if not (prompt and output):
            pieces = [
                *self._text,
                *self._thought,
                *(p for c in self._calls for p in c["arguments"]),
            ]
            hidden = ((self._first_word or monotonic()) - self._began) * THINKING_TOKENS_A_SECOND
            return {"output_tokens": 1 + len("".join(pieces).encode()) // 3 + int(hidden)}
        details = usage.get("prompt_tokens_details") or {}
        read = _count(details, "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
        read = min(read, prompt)
        written = min(_count(details, "cache_write_tokens"), prompt - read)
        return {
            "input_tokens": prompt - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            # Some count reasoning only in the total.
            "output_tokens": max(output, _count(usage, "total_tokens") - prompt),
        }

    def _assemble(self) -> None:
        if self._finish in ("error", "insufficient_system_resource"):
            raise StreamError(f"the server broke off ({self._finish})")
        reply, uses = self._reply, list[Json]()
        stop = reply.stop_reason or _STOPS.get(self._finish, "")
        for call in self._calls:
            try:
                given = parse("".join(call["arguments"]).strip().encode() or b"{}")
            except ValueError:
                given = None
            if not isinstance(given, dict):  # then no call runs, and the model is asked again
                given, stop = {}, stop or "schema_enforcement_failed"
            name = re.sub(r"[^A-Za-z0-9_-]", "_", call["name"])[:64] or "unnamed"
            own = self._id_for(call["id"], uses)
            uses.append({"type": "tool_use", "id": own, "name": name, "input": given})
        replay = {
            "reasoning_content": "".join(self._thought),
            "reasoning_details": self._details,
            "extra_content": self._calls and self._calls[0]["extra_content"],
        }.get(self._replays)
        thinking = [{"type": "thinking", "thinking": "", self._replays: replay}] if replay else []
        reply.content = [*thinking, text_block("".join(self._text)), *uses]
        reply.stop_reason = stop or ("tool_use" if uses else "end_turn")

    def _id_for(self, theirs: object, earlier: list[Json]) -> str:
        if _GOOD_ID.fullmatch(str(theirs)) and all(use["id"] != theirs for use in earlier):
            return str(theirs)
        own = f"call_{secrets.token_hex(12)}"
        for detail in self._details:
            if theirs and detail.get("id") == theirs:
                detail["id"] = own
        return own


def _count(table: Json, name: str) -> int:
    return max(0, value) if isinstance(value := table.get(name), int) else 0
