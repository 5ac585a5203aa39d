"""Turns an MCP server's tools into what the API accepts."""

import json
import re
from collections.abc import Container
from typing import Any, Literal, NamedTuple

from jsonschema import Draft202012Validator

from agent_core.store import Json
from agent_core.util.text import digest, encodable

MAX_SCHEMA_BYTES, MAX_DESCRIPTION = 20_000, 2000
_META = Draft202012Validator(Draft202012Validator.META_SCHEMA)

Kind = Literal["tool", "resources", "prompts"]
#: The tools that we add to a server that has resources or prompts.
ADDED: dict[Kind, Json] = {
    "resources": {
        "name": "read_resource",
        "description": "Read one of this server's resources (documents, data) by `uri`. Without "
        "one, list them, or those that match `find`.",
        "inputSchema": {"properties": {"uri": {"type": "string"}, "find": {"type": "string"}}},
    },
    "prompts": {
        "name": "get_prompt",
        "description": "Get one of this server's prompts (ready-made tasks) by `name`. Without "
        "one, list them with their arguments, or those that match `find`.",
        "inputSchema": {
            "properties": {
                "name": {"type": "string"},
                "arguments": {"type": "object"},
                "find": {"type": "string"},
            }
        },
    },
}


class Listed(NamedTuple):
    name: str  # the server's
    spec: Json
    inputs: dict[str, str]  # the server's names for them
    asks: bool  # it is marked as destructive, and so needs approval
    kind: Kind = "tool"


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
