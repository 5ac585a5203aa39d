"""Turns an MCP server's tools and results into what the API accepts."""

import base64
import json
import re
from collections.abc import Container
from typing import Any, NamedTuple

from jsonschema import Draft202012Validator

from agent_core.errors import Problem
from agent_core.features.tools.reading import converted
from agent_core.store import Json
from agent_core.tool import Result
from agent_core.util.text import digest, encodable

MAX_SCHEMA_BYTES, MAX_DESCRIPTION = 20_000, 2000
MAX_FILES = 4  # of one result that are read, pictures included
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)


class Listed(NamedTuple):
    name: str  # the server's
    spec: Json
    inputs: dict[str, str]  # the server's names for them
    asks: bool  # it is marked as destructive, and so needs approval


def _safe_name(name: str, allowed: str, taken: Container[str]) -> str:
    plain = re.sub(f"[^{allowed}]", "_", name)
    if 0 < len(plain) <= 64 and plain not in taken:
        return plain
    return f"{plain[:55]}_{digest(encodable(name))[:8]}"


def spec_of(server: str, tool: Json, taken: Container[str]) -> tuple[Json, dict[str, str]]:
    """The tool's entry in a request, and the server's own names for its inputs."""
    name = _safe_name(f"mcp__{server}__{tool['name']}", "A-Za-z0-9_-", taken)
    schema = _flattened(tool["inputSchema"])
    inputs: dict[str, str] = {}
    for key in sorted(schema["properties"], key=lambda key: _safe_name(key, r"\w.-", ()) != key):
        inputs[_safe_name(key, "A-Za-z0-9_.-", inputs)] = key
    safe = {key: new for new, key in inputs.items()}
    schema["properties"] = {safe[key]: inner for key, inner in schema["properties"].items()}
    schema["required"] = [safe[key] for key in dict.fromkeys(schema["required"]) if key in safe]
    about = encodable(tool.get("description", "")[:MAX_DESCRIPTION])
    return {"name": name, "description": about, "input_schema": _valid(schema)}, inputs


def _flattened(schema: Json, depth: int = 0, root: Json | None = None) -> Json:
    """One object schema, with the properties of $ref, allOf, anyOf and oneOf merged in."""
    root, flat = root or schema, dict(schema)
    parts = [(key, part) for key in ("allOf", "anyOf", "oneOf") for part in _list(flat.pop(key, 0))]
    target: Any = root
    if isinstance(reference := flat.pop("$ref", None), str):
        for step in reference.split("/")[1:]:
            target = target.get(step) if isinstance(target, dict) else None
        parts.append(("allOf", target))
    properties = dict(found) if isinstance(found := flat.get("properties"), dict) else {}
    required = [key for key in _list(flat.get("required")) if isinstance(key, str)]
    for kind, part in parts[:20] if depth < 3 else ():
        if isinstance(part, dict):
            inner = _flattened(part, depth + 1, root)
            required += inner["required"] if kind == "allOf" else []
            for key, shape in inner["properties"].items():
                if properties.setdefault(key, shape) != shape:
                    properties[key] = {"anyOf": [properties[key], shape]}
    return flat | {"type": "object", "properties": properties, "required": required}


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _valid(schema: Json) -> Json:
    """Without the keywords that JSON Schema 2020-12 forbids. Failing that, only inputs' names."""
    try:
        if len(text := json.dumps(schema, allow_nan=False)) <= MAX_SCHEMA_BYTES:
            pruned: Json = json.loads(text)
            for *steps, last in [e.absolute_path for e in _META.iter_errors(schema)]:
                while isinstance(last, int):
                    last = steps.pop()
                holder: Any = pruned
                for step in steps:
                    holder = holder[step]
                if steps[-1:] == ["properties"]:
                    holder[last] = {}
                else:
                    holder.pop(last, None)
            return pruned
    except (ValueError, LookupError, RecursionError):
        pass
    names = list(schema["properties"])[:200]
    required = [name for name in schema["required"] if name in names]
    return {"type": "object", "properties": {name: {} for name in names}, "required": required}


async def _read(person: str, data: str, kind: str) -> tuple[str, list[Json]]:
    """A file's text or its pictures. A PDF goes as text, which a local model takes too."""
    try:
        file = await converted(person, base64.b64decode(data))
    except (Problem, ValueError) as error:
        return f"[Content of type {kind[:60]} could not be read. {error}]", []
    if not file:
        return f"[Content of type {kind[:60]} could not be read.]", []
    pictures = [block for block in file.blocks if block["type"] == "image"]
    return "" if len(pictures) == 1 else f"{file.note}\n{file.text}".strip(), pictures


async def result_of(person: str, answer: Json) -> Result:
    texts, blocks, files = [], list[Json](), 0
    for part in answer.get("content", []):
        part = part.get("resource", part)
        kind, data = part.get("mimeType", "unknown"), part.get("data") or part.get("blob")
        if "text" in part:
            texts.append(part["text"])
        elif not data:
            texts.append(f"[A link to {part.get('name', 'a resource')}: {part.get('uri', '')}]")
        elif not kind.startswith(("audio/", "video/")) and (files := files + 1) <= MAX_FILES:
            text, pictures = await _read(person, data, kind)
            texts += [text] if text else []
            blocks += pictures
        else:
            texts.append(f"[Content of type {kind[:60]} was left out.]")
    if not texts and "structuredContent" in answer:
        texts.append(json.dumps(answer["structuredContent"], ensure_ascii=False))
    if failed := answer.get("isError", False):
        blocks = []  # the API takes only text in an error
    return Result("\n".join(texts), failed, blocks)
