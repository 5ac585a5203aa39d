"""A strict simulator of a server with OpenAI's Chat Completions API, answering from a script.

`OpenAI(script, dialect="deepseek")` adds that maker's own rules and fields. The wording of errors
follows public reports; none of it has been compared with a live service.
"""

import asyncio
import base64
import json
import re
from collections import deque
from dataclasses import dataclass
from secrets import token_hex

from aiohttp import web

from .anthropic_api import Reply
from .service import Service

VARIABLES = {"qwen": "DASHSCOPE"}
COMMON = {"model", "messages", "stream", "stream_options", "tools", "max_tokens"}
FIELDS = {
    "openai": {"max_completion_tokens", "reasoning_effort"},
    "openrouter": {"reasoning", "cache_control"},
    "deepseek": {"thinking", "reasoning_effort"},
    "qwen": {"enable_thinking"},
    "gemini": {"reasoning_effort"},
    "ollama": {"reasoning_effort"},
    "vllm": {"chat_template_kwargs"},
}
OF_A_MESSAGE = {"deepseek": {"reasoning_content"}, "openrouter": {"reasoning_details"}}
DUMMY_SIGNATURE = "skip_thought_signature_validator"


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(p.get("text", "") for p in content)


@dataclass
class Call:
    body: dict

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def all_text(self):
        return "\n".join(map(text_of, self.messages))

    @property
    def system_text(self):
        return text_of(self.messages[0])

    @property
    def last_user_text(self):
        return next(text_of(m) for m in reversed(self.messages) if m["role"] == "user")

    @property
    def tool_names(self):
        return [tool["function"]["name"] for tool in self.body.get("tools", ())]

    @property
    def tool_results(self):
        """Those since the assistant last spoke."""
        spoke = max((n for n, m in enumerate(self.messages) if m["role"] == "assistant"), default=0)
        return [text_of(m) for m in self.messages[spoke:] if m["role"] == "tool"]

    @property
    def pictures(self):
        lists = (m["content"] for m in self.messages if isinstance(m["content"], list))
        return [part for parts in lists for part in parts if part["type"] == "image_url"]


class Refused(Exception):
    def __init__(self, status, message, code=None):
        self.status, self.error = status, {"message": message, "type": "error", "code": code}


class OpenAI(Service):
    name = "openai"

    def __init__(self, script=lambda call: Reply(text="Hello."), dialect="openai"):
        super().__init__()
        self.script, self.dialect, self.key = script, dialect, f"key-of-{dialect}-{token_hex(12)}"
        self.calls, self.headers, self.keep_calls = [], [], True
        #: Replies to give before the script is asked again. A `Refused` is raised.
        self.next = deque()
        #: The only models, if any are named.
        self.models = ()
        self.context, self.max_output, self.cached_tokens = 1_000_000, 128_000, 0
        self.sees_pictures = self.reports_usage = self.takes_effort = True
        #: As OpenAI's newer models: the limit's new name, and tools only without reasoning.
        self.newer = False
        #: Its calls are numbered from 0 in each reply, as some servers' are.
        self.counts_calls = False
        #: What the last reply reported, or would have.
        self.usage = {}
        self._signatures = {DUMMY_SIGNATURE}

    def env(self):
        prefix = VARIABLES.get(self.dialect, self.dialect.upper())
        return {f"{prefix}_API_KEY": self.key, f"{prefix}_BASE_URL": f"{self.url}/v1"}

    def routes(self, app):
        app.router.add_route("*", "/{path:.*}", self._handle)

    async def _handle(self, request):
        self.headers += [dict(request.headers)] * self.keep_calls
        try:
            if (given := request.headers.get("authorization", "")) != f"Bearer {self.key}":
                status = 400 if self.dialect == "gemini" else 401
                raise Refused(status, f"Incorrect API key provided: {given[7:]}", "invalid_api_key")
            if (request.method, request.path) == ("GET", "/v1/models"):
                return web.json_response({"data": [{"id": name} for name in self.models]})
            if (request.method, request.path) != ("POST", "/v1/chat/completions"):
                raise Refused(404, "Not found")
            return await self._complete(request)
        except Refused as refused:
            body = {"error": refused.error}
            body = [body] if self.dialect == "gemini" else body
            return web.json_response(body, status=refused.status, headers={"retry-after": "0.01"})

    async def _complete(self, request):
        raw = await request.read()
        try:
            call = Call(json.loads(raw))
            problems = list(self._problems(call.body))
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            problems = [f"The body is malformed: {error!r}"]
        if problems:
            self.violations += problems
            raise Refused(400, problems[0])
        prompt = len(raw) // 4
        self._limits_of_the_model(call, prompt)
        if self.faults:
            raise Refused(self.faults.popleft(), "Simulated")
        self.calls += [call] * self.keep_calls
        reply = self.next.popleft() if self.next else self.script(call)
        if isinstance(reply, Refused):
            raise reply
        return await self._stream(request, call.body, reply, prompt)

    def _problems(self, body):
        """A client's mistakes, whichever model it calls."""
        for name in body.keys() - COMMON - FIELDS[self.dialect]:
            yield f"Unrecognized request argument supplied: {name}"
        if body["stream"] is not True or body.get("tools") == []:
            yield "`stream` should be true, and `tools` not empty"
        for tool in body.get("tools", ()):
            function = tool["function"]
            if not re.fullmatch(r"[\w-]{1,64}", function["name"], re.ASCII):
                yield f"Invalid function name {function['name']}"
            if tool["type"] != "function" or function["parameters"]["type"] != "object":
                yield f"Invalid schema for function {function['name']}"
        waiting, seen, last = set(), set(), ""
        for number, message in enumerate(body["messages"]):
            role = message["role"]
            yield from self._message_problems(message, "tools" in body)
            if (role == "system") != (number == 0) or role == last != "tool":
                yield "Conversation roles must alternate"
            if role == "tool" and message["tool_call_id"] not in waiting:
                yield "A message with role 'tool' must answer a preceding 'tool_calls'"
            if role != "tool" and waiting:
                yield "Each of 'tool_calls' must be followed by a tool message"
            waiting.discard(message.get("tool_call_id"))
            for call in message.get("tool_calls", ()):
                if call["id"] in seen or not 0 < len(call["id"]) <= 40:
                    yield f"Invalid or repeated tool call id {call['id']}"
                json.loads(call["function"]["arguments"])
                waiting.add(call["id"])
                seen.add(call["id"])
            last = role
        if waiting or last == "assistant":
            yield "The last message must be the user's, or the last of the tools'"

    def _message_problems(self, message, has_tools):
        role, content, calls = message["role"], message["content"], message.get("tool_calls")
        own = {"tool_calls", *OF_A_MESSAGE.get(self.dialect, ())}
        known = {"system": (), "user": (), "tool": ("tool_call_id",), "assistant": own}[role]
        for name in message.keys() - {"role", "content", *known}:
            yield f"Unknown field {name} in a message of {role}"
        if not (content or calls):
            yield f"A message of {role} has no content"
        for part in content if isinstance(content, list) else ():
            if part["type"] == "image_url" and role == "user":
                data = re.fullmatch(r"data:image/\w+;base64,(.+)", part["image_url"]["url"])[1]
                base64.b64decode(data, validate=True)
            elif part.keys() != {"type", "text"}:
                yield f"Invalid part {part['type']} in a message of {role}"
        replays = role == "assistant" and has_tools and self.dialect == "deepseek"
        if replays and "reasoning_content" not in message:
            yield "The `reasoning_content` in the thinking mode must be passed back to the API."
        signed = [d.get("signature") for d in message.get("reasoning_details", ())]
        if calls and self.dialect == "gemini":
            signed = [calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")]
        elif any("extra_content" in call for call in calls or ()):
            yield "Unknown field extra_content in a tool call"
        if not self._signatures.issuperset(signed):
            yield "A thought signature is missing or corrupted"

    def _limits_of_the_model(self, call, prompt):
        """A client cannot know these beforehand, so they are no violations."""
        body = call.body
        if self.models and body["model"] not in self.models:
            raise Refused(404, f"The model `{body['model']}` does not exist", "model_not_found")
        if self.newer and "max_tokens" in body:
            raise Refused(
                400,
                "Unsupported parameter: 'max_tokens' is not supported with this model. "
                "Use 'max_completion_tokens' instead.",
            )
        if self.newer and "tools" in body and body.get("reasoning_effort") != "none":
            raise Refused(
                400,
                f"Function tools with reasoning_effort are not supported for {body['model']} in "
                "/v1/chat/completions. To use function tools, use /v1/responses or set "
                "reasoning_effort to 'none'.",
            )
        if "reasoning_effort" in body and not self.takes_effort:
            raise Refused(400, "Unrecognized request argument supplied: reasoning_effort")
        if call.pictures and not self.sees_pictures:
            raise Refused(400, "Invalid content type. image_url is only supported by some models.")
        if (limit := _limit(body)) > self.max_output:
            raise Refused(400, f"max_tokens is too large: {limit}.")
        if prompt + limit > self.context:
            raise Refused(
                400,
                f"This model's maximum context length is {self.context} tokens. You "
                f"requested more ({prompt} in the messages, {limit} in the completion).",
                "context_length_exceeded",
            )

    def _deltas(self, reply, text):
        def pieces(whole):
            size = reply.chunk_chars
            return [whole[at : at + size] for at in range(0, len(whole), size)]

        self._signatures.add(signature := token_hex(8))
        yield {"role": "assistant", "content": ""}
        for piece in pieces(reply.thinking):
            if self.dialect in ("deepseek", "qwen"):
                yield {"content": None, "reasoning_content": piece}
            elif self.dialect == "openrouter":
                detail = {"type": "reasoning.text", "text": piece}
                yield {"reasoning": piece, "reasoning_details": [detail]}
            elif self.dialect in ("ollama", "vllm"):
                yield {"reasoning": piece}
        if reply.thinking and self.dialect == "openrouter":
            yield {"reasoning_details": [{"type": "reasoning.text", "signature": signature}]}
        yield from ({"content": piece} for piece in pieces(text))
        for index, (name, given) in enumerate(reply.tools):
            arguments = given if isinstance(given, str) else json.dumps(given)
            own = f"functions.{name}:{index}" if self.counts_calls else f"call_{token_hex(12)}"
            call = {"id": own, "type": "function", "function": {"name": name, "arguments": ""}}
            if self.dialect == "gemini":  # whole, and without an index
                call["function"]["arguments"] = arguments
                extra = {"extra_content": {"google": {"thought_signature": signature}}}
                yield {"tool_calls": [call if index else call | extra]}
                continue
            yield {"tool_calls": [call | {"index": index}]}
            for piece in pieces(arguments):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

    async def _stream(self, request, body, reply, prompt):
        text = reply.text[: 4 * _limit(body)]
        finish = "tool_calls" if reply.tools and self.dialect != "gemini" else "stop"
        finish = reply.stop_reason or ("length" if text != reply.text else finish)
        output, thought = 1 + len(text) // 4, len(reply.thinking) // 4
        self.usage = {
            "prompt_tokens": prompt,
            "completion_tokens": output + thought * (self.dialect != "gemini"),
            "total_tokens": prompt + output + thought,
        }
        if self.dialect == "deepseek":
            self.usage["prompt_cache_hit_tokens"] = self.cached_tokens
        else:
            self.usage["prompt_tokens_details"] = {"cached_tokens": self.cached_tokens}
        head = {"id": f"chatcmpl-{token_hex(12)}", "object": "chat.completion.chunk", "created": 1}
        head |= {"model": body["model"], "usage": None}

        def event(delta, finish=None, **more):
            choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
            return f"data: {json.dumps(head | {'choices': choices} | more)}\n\n"

        events = [": keep-alive\n\n", *map(event, self._deltas(reply, text))]
        if (stop := reply.break_after or reply.error_after) is not None:
            events = events[: 2 + stop]
        if reply.error_after:
            events.append(event({}, "error", error={"code": 502, "message": "Provider is down"}))
        if stop is None:
            events.append(event({}, finish))
            if self.reports_usage and body.get("stream_options", {}).get("include_usage"):
                events.append(event({}, choices=[], usage=self.usage))
            events.append("data: [DONE]\n\n")
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for line in events:
            await response.write(line.encode())
            if reply.chunk_delay:
                await asyncio.sleep(reply.chunk_delay)
        if reply.break_after:
            request.transport.close()
        return response


def _limit(body):
    return body.get("max_tokens") or body["max_completion_tokens"]
