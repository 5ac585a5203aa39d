"""Claude on Amazon Bedrock, Google's Vertex AI and Microsoft Foundry, by the SDK's own clients."""

from dataclasses import replace
from typing import Any

import anthropic
import httpx2
from pydantic_core import from_json

from agent_core.history.records import brief, text_block
from agent_core.model.faults import Fault, OtherFault
from agent_core.model.providers.anthropic import Anthropic, client_options
from agent_core.model.request import Request
from agent_core.model.server import FAILURES
from agent_core.presets import PRESETS
from agent_core.settings import AgentSettings
from agent_core.store import Json
from agent_core.util.masking import Masker

_OF_A_SEARCH = ("server_tool_use", "web_search_tool_result")


class Cloud(Anthropic):
    def __init__(self, client: Any, provider: str, mask: Masker) -> None:
        super().__init__(client, mask)
        self._provider = provider

    def encode(self, request: Request, max_tokens: int) -> bytes:
        messages = [m | {"content": list(map(_plain, m["content"]))} for m in request.messages]
        return super().encode(replace(request, messages=messages), max_tokens)

    async def _post(self, body: bytes) -> httpx2.Response:
        try:
            # Vertex's client moves the model's name from the body into the address.
            return await self.client.post(
                "/v1/messages", body=from_json(body), cast_to=httpx2.Response, stream=True
            )
        except (anthropic.APIError, *FAILURES):
            raise
        except Exception as error:  # each cloud's library has its own for missing credentials
            why = self._mask.secrets(f"{type(error).__name__}: {error}")
            if isinstance(error, ImportError):
                why += f". Install MiniClaw with its extra, as in `.[{self._provider}]`."
            raise OtherFault(PRESETS[self._provider], 401, why) from None

    def _fault(self, error: Exception) -> Fault:
        fault = super()._fault(error)
        preset = PRESETS[self._provider]
        return OtherFault(preset, fault.status, fault.said, fault.retry_after, fault.code)

    async def models(self) -> set[str]:
        return set()


def _plain(block: Json) -> Json:
    """Only Anthropic's own API can read its searches and their citations."""
    if block["type"] in _OF_A_SEARCH or "citations" in block:
        return text_block(block.get("text") or brief([block]))
    return block


def connect(settings: AgentSettings, model: str) -> Cloud:
    provider = model.partition("/")[0]
    preset = PRESETS[provider]
    key, options = getattr(settings, preset.key) or None, client_options(settings)
    options["base_url"] = settings.address(preset) or None
    client: object
    if provider == "bedrock":
        if not key:
            options["aws_access_key"] = settings.aws_access_key_id or None
            options["aws_secret_key"] = settings.aws_secret_access_key or None
            options["aws_session_token"] = settings.aws_session_token or None
        client = anthropic.AsyncAnthropicBedrockMantle(
            api_key=key, aws_region=settings.aws_region, **options
        )
    elif provider == "vertex":
        project, region = settings.anthropic_vertex_project_id, settings.cloud_ml_region
        client = anthropic.AsyncAnthropicVertex(
            access_token=key, project_id=project, region=region, **options
        )
    else:
        if not options["base_url"]:
            options["resource"] = settings.anthropic_foundry_resource
        client = anthropic.AsyncAnthropicFoundry(api_key=key, **options)
    secrets = [key or "", settings.aws_secret_access_key, settings.aws_session_token]
    return Cloud(client, provider, Masker(secrets))
