"""A chat completion's request, checked. Fields that are not named here are ignored."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from agent_core.store import Json
from agent_core.util.text import as_data
from gateway.api.errors import invalid

MAX_BYTES, MAX_CHARACTERS = 20 * 2**20, 1_000_000  # of the body, and of all its text
MAX_MESSAGES, MAX_PARTS, MAX_TOOLS, MAX_STOPS = 1000, 100, 128, 16
TOKEN_BYTES = 4
Stop = Annotated[str, Field(max_length=200)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]
#: Clients send null for what they leave out.
_OR_EMPTY = BeforeValidator(lambda given: given or [])
_LISTED = BeforeValidator(lambda given: [given] if isinstance(given, str) else given or [])
#: How each of Open WebUI's default templates starts.
TEMPLATE = "### Task:"


class Picture(BaseModel):
    url: str


class Part(BaseModel):
    type: Literal["text", "image_url", "refusal"]
    text: str = ""
    image_url: Picture | None = None

    @model_validator(mode="after")
    def _documents_are_data(self) -> Self:
        """To our model, <context> marks the system's own notes."""
        if self.text.startswith(TEMPLATE) and not is_chore(self.text):
            before, _, rest = self.text.partition("<context>")
            documents, closed, after = rest.rpartition("</context>")
            if closed:
                self.text = before + as_data("the program's context", documents.strip()) + after
        return self


def is_chore(text: str) -> bool:
    """Open WebUI's requests for a title, tags, follow-ups and search words, by its templates."""
    task, quotes_a_chat, _ = text.partition("<chat_history>")
    is_question = "<context>" in task or "<data " in task
    return text.startswith(TEMPLATE) and bool(quotes_a_chat) and not is_question


def _parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


class Called(BaseModel):
    name: Name
    arguments: str = ""

    @property
    def input(self) -> Json:
        try:
            given = json.loads(self.arguments or "{}")
            json.dumps(given, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError):
            given = None
        return given if isinstance(given, dict) else {"arguments": self.arguments}


class ToolCall(BaseModel):
    id: str = Field(max_length=256)
    function: Called


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[Part], Field(max_length=MAX_PARTS), BeforeValidator(_parts)] = []
    tool_calls: Annotated[list[ToolCall], Field(max_length=MAX_TOOLS), _OR_EMPTY] = []
    tool_call_id: str | None = None

    @property
    def text(self) -> str:
        return "\n".join(part.text for part in self.content if part.text)

    @property
    def instructs(self) -> bool:
        return self.role in ("system", "developer")


class Function(BaseModel):
    name: Name
    description: str | None = None
    parameters: Json | None = None


class Tool(BaseModel):
    function: Function


class Format(BaseModel):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: Json | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Completion(BaseModel):
    model: str = Field("", max_length=256)
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    tools: Annotated[list[Tool], Field(max_length=MAX_TOOLS), _OR_EMPTY] = []
    tool_choice: Literal["none", "auto", "required"] | Tool | None = None
    response_format: Format | None = None
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    max_tokens: int | None = Field(None, ge=-1)  # some send -1 or 0 for no limit
    max_completion_tokens: int | None = Field(None, ge=-1)
    stop: Annotated[list[Stop], Field(max_length=MAX_STOPS), _LISTED] = []
    functions: list[Json] | None = None  # the older form of `tools`

    @property
    def most_tokens(self) -> int:
        """Of the answer's text. 0 is no limit."""
        return max(0, self.max_completion_tokens or self.max_tokens or 0)

    def bounded(self, text: str) -> tuple[str, str]:
        """An answer within `stop` and `max_tokens`, and the `finish_reason` if they cut it."""
        ends = [(text.index(stop), "stop") for stop in self.stop if stop and stop in text]
        if 0 < (room := self.most_tokens * TOKEN_BYTES) < len(whole := text.encode()):
            ends.append((len(whole[:room].decode(errors="ignore")), "length"))
        end, reason = min(ends, default=(len(text), ""))
        return text[:end], reason

    @property
    def wants_json(self) -> bool:
        return bool(self.response_format and self.response_format.type != "text")

    def specs(self) -> list[Json]:
        """The client's tools, as the Messages API takes them."""
        functions = {tool.function.name: tool.function for tool in self.tools}
        return [
            {
                "name": name,
                "description": function.description or name,
                "input_schema": {"properties": {}, **(function.parameters or {}), "type": "object"},
            }
            for name, function in functions.items()
            if self.tool_choice != "none"
        ]

    def system(self) -> str:
        parts = [message.text for message in self.messages if message.instructs]
        if self.response_format and self.wants_json:
            parts.append("Your final answer is one JSON object, with no other text or code fence.")
            if given := self.response_format.json_schema:
                schema = json.dumps(given.get("schema"), ensure_ascii=False)
                parts.append(f"It follows this JSON schema: {schema}")
        if self.most_tokens:
            parts.append(f"The text of your answer is cut off after {self.most_tokens} tokens.")
        if isinstance(self.tool_choice, Tool):
            parts.append(f"Reply by calling {self.tool_choice.function.name}.")
        elif self.tool_choice == "required" and self.tools:
            names = ", ".join(tool.function.name for tool in self.tools)
            parts.append(f"Reply by calling one of these tools: {names}.")
        return "\n\n".join(part for part in parts if part.strip())

    def texts(self) -> list[str]:
        """All that a model would read of it."""
        texts = [self.system(), *(m.text for m in self.messages if not m.instructs)]
        calls = [[c.function.name, c.function.input] for m in self.messages for c in m.tool_calls]
        for structure in (*self.specs(), *calls):
            texts += _strings_in(structure)
        return texts


def _strings_in(value: Any) -> list[str]:
    """Not as JSON, whose escapes would hide a text from a private pattern."""
    found, left = [], [value]
    while left:
        if isinstance(value := left.pop(), dict):
            left += [*value, *value.values()]
        elif isinstance(value, list):
            left += value
        else:
            found.append(str(value))
    return ["\n".join(found)]


def read(body: bytes) -> Completion:
    try:
        asked = Completion.model_validate_json(body)
    except ValidationError as error:
        first = error.errors()[0]
        raise invalid(".".join(map(str, first["loc"])) or "body", first["msg"]) from None
    if asked.functions:
        raise invalid("functions", "send them as `tools`. The program may have a switch for that.")
    return asked
