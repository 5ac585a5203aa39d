"""The owner's regular expressions, matched in linear time."""

import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic_core import SchemaError, SchemaValidator, core_schema

from agent_core.util.text import encodable

#: Up to a line's end, or a comma that is neither escaped nor inside {} or [].
_PATTERN = re.compile(r"(?:\\.|\{[\d,]{1,20}\}|\[[^\]\n]{1,200}\]|[^,，、\n])+")
#: A word boundary, also between a number and the Chinese around it.
_EDGE = r"(?:\b|(?-u:\b))"
_JSON_ESCAPES = re.compile(r'(?:\\u[0-9a-fA-F]{4}|\\[nrt"/\\])++')


@lru_cache(maxsize=16)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Whether a text holds any of these. Unlike `re`, Pydantic's engine takes linear time."""
    if not patterns:
        return lambda _: False
    either = "(?im)" + "|".join(f"(?:{pattern})" for pattern in patterns)
    # In double quotes, TOML and .env files turn \b into a backspace.
    either = re.sub(r"\\.|\x08", lambda m: _EDGE if m[0] in (r"\b", "\b") else m[0], either)
    schema = core_schema.str_schema(pattern=either)
    accepts = SchemaValidator(schema).isinstance_python
    return lambda text: accepts(encodable(text)) or ("\\" in text and accepts(_unescaped(text)))


def _unescaped(text: str) -> str:
    """As a model reads JSON. Many programs write ü as \\u00fc."""
    return encodable(_JSON_ESCAPES.sub(lambda found: json.loads(f'"{found[0]}"'), text))


def _split(value: object) -> object:
    if isinstance(value, str):
        return [item for found in _PATTERN.findall(value) if (item := found.strip(" \t\r\"'"))]
    return value


def _checked(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        try:
            matches = matcher((pattern,))
        except SchemaError:
            raise ValueError(
                f"`{pattern}` should be a regular expression without look-around or "
                "back-references; put \\ before a sign that stands for itself"
            ) from None
        if matches(""):
            raise ValueError(f"`{pattern}` needs no text to match; MINICLAW_MODEL=local does that")
    try:
        matcher(patterns)
    except SchemaError:
        raise ValueError("together they are too complex; use fewer or shorter ones") from None
    return patterns


Patterns = Annotated[
    tuple[str, ...], BeforeValidator(_split), AfterValidator(_checked), Field(max_length=200)
]
