"""The agent's own settings. Each feature adds a model of its own beside its code."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from agent_core import catalog
from agent_core.catalog import AUTO, ECHO, FAMILIES, LOCAL, PROXY, TIERS, Model, is_claude, spelt
from agent_core.presets import Preset, preset_of
from agent_core.prices import look_up
from agent_core.util.patterns import Patterns

if TYPE_CHECKING:
    import aiohttp


def _listed(value: object) -> object:
    if isinstance(value, str):
        return [word for item in re.split(r"[,\n]", value) if (word := item.strip(" \t\r\"'"))]
    return value


def _workspace(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{0,128}", name):
        raise ValueError("it should be a workspace's id, which starts with wrkspc_")
    return name


def _model(name: str) -> str:
    if name and not spelt(name):
        choices = f"local, {', '.join(FAMILIES)} or a model's id"
        raise ValueError(f"`{name}` should be {choices}, such as openai/NAME")
    return spelt(name)


def _models(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name.lower() if name.lower() in TIERS else _model(name) for name in names)


def _price_list(lines: tuple[str, ...]) -> tuple[str, ...]:
    for line in lines:
        if not re.fullmatch(r"[^\s=]+=\d{1,6}(\.\d+)?(/\d{1,6}(\.\d+)?){1,2}", line, re.ASCII):
            raise ValueError(
                f"`{line}` should be a model and its dollars for a million tokens in, out and "
                "(if you like) cached, such as openai/NAME=0.5/2/0.05"
            )
        fresh, output = map(float, line.partition("=")[2].split("/")[:2])
        if fresh and not output:  # which the budgets would take for a free model
            raise ValueError(f"`{line}` should have a price for output too")
    return lines


Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
#: A TOML array, or a comma list.
Words = Annotated[tuple[str, ...], BeforeValidator(_listed)]
ModelName = Annotated[str, AfterValidator(_model)]
Secret = Annotated[str, Field(repr=False)]
Place = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Dollars = Annotated[
    float,
    BeforeValidator(lambda value: value.lstrip("$") if isinstance(value, str) else value),
    Field(ge=0, allow_inf_nan=False),
]


class Section(BaseModel):
    """Some of the settings. A field with `repr=False` is a secret, masked wherever it shows."""

    model_config = ConfigDict(defer_build=True)


class PresetSettings(Section):
    """Other programs use these variables too, so each is checked only once a model needs it."""

    openai_api_key: Secret = ""
    openai_base_url: str = ""
    openrouter_api_key: Secret = ""
    openrouter_base_url: str = ""
    deepseek_api_key: Secret = ""
    deepseek_base_url: str = ""
    dashscope_api_key: Secret = ""
    dashscope_base_url: str = ""
    gemini_api_key: Secret = ""
    gemini_base_url: str = ""
    ollama_api_key: Secret = ""
    ollama_base_url: str = ""
    vllm_api_key: Secret = ""
    vllm_base_url: str = ""
    aws_region: str = ""
    aws_bearer_token_bedrock: Secret = ""
    aws_access_key_id: Secret = ""
    aws_secret_access_key: Secret = ""
    aws_session_token: Secret = ""
    anthropic_bedrock_mantle_base_url: str = ""
    anthropic_vertex_project_id: str = ""
    cloud_ml_region: str = "global"
    anthropic_vertex_access_token: Secret = ""
    anthropic_vertex_base_url: str = ""
    anthropic_foundry_resource: str = ""
    anthropic_foundry_api_key: Secret = ""
    anthropic_foundry_base_url: str = ""

    def address(self, preset: Preset) -> str:
        url: str = getattr(self, preset.url) or preset.address
        return url.rstrip("/").removesuffix("/chat/completions")  # as many guides give it


class ModelSettings(PresetSettings):
    anthropic_api_key: str = Field("", repr=False)
    anthropic_workspace_id: Annotated[str, AfterValidator(_workspace)] = ""
    anthropic_base_url: str = "https://api.anthropic.com"
    model: str = "auto"
    small_model: ModelName = ""
    usual_model: ModelName = ""
    strong_model: ModelName = ""
    background_model: ModelName = ""
    fallback_models: Words = ("claude-sonnet-5-6", "claude-sonnet-5-5", "claude-haiku-5-5")
    member_models: Annotated[Words, AfterValidator(_models)] = ()
    prices: Annotated[Words, AfterValidator(_price_list)] = ()
    local_url: str = "http://127.0.0.1:11434"
    local_api: Literal["anthropic", "openai"] = "anthropic"
    local_model: str = ""
    local_api_key: str = Field("", repr=False)
    local_context: int = Field(16_000, ge=2000)

    @model_validator(mode="after")
    def _resolve_names(self) -> Self:
        if self._is_for_proxy(self.model):
            self.model = PROXY + self.model
        if self.member_models:
            self.member_models = tuple(dict.fromkeys(map(self.resolve, self.member_models)))
        if self.is_set("fallback_models"):
            self.fallback_models = tuple(
                PROXY + name if self._is_for_proxy(name) else self.resolve(name) or name
                for name in self.fallback_models
            )
        return self

    @property
    def has_model_proxy(self) -> bool:
        return bool(self.anthropic_api_key) and "//api.anthropic.com" not in self.anthropic_base_url

    def _is_for_proxy(self, name: str) -> bool:
        """A proxy at ANTHROPIC_BASE_URL may call its models as we call a preset's."""
        if not ((preset := preset_of(name)) and self.has_model_proxy):
            return False
        return not any(map(self.is_set, preset.fields))

    def is_set(self, field: str) -> bool:
        return field in self.model_fields_set

    @property
    def ladder(self) -> tuple[str, str, str]:
        """The small, the usual and the strong model."""
        return catalog.ladder(self.model, self.small_model, self.usual_model, self.strong_model)

    @property
    def main_model(self) -> str:
        """The one that answers where nothing chooses another."""
        return self.ladder[1] if self.model == AUTO else self.model

    @property
    def named_models(self) -> tuple[str, ...]:
        """All that the settings put to work, the main one first."""
        if self.model in (ECHO, LOCAL):
            return (self.model,)
        tiers = (self.small_model, self.usual_model, self.strong_model)
        named = (
            *(self.main_model, *(self.ladder if self.model == AUTO else tiers)),
            *(self.background_model, *self.member_models),
            *(self.fallback_models if self.is_set("fallback_models") else ()),
        )
        return tuple(dict.fromkeys(filter(None, named)))

    def tier(self, model: str) -> int:
        """Its place on the ladder, or where it would stand."""
        if model in (ladder := self.ladder):
            return 1 if model == ladder[1] else ladder.index(model)
        return 0 if "haiku" in model else 1 if "sonnet" in model else 2

    def resolve(self, name: str) -> str:
        """The id of the model or tier with this name, or "". Where Claude is not to be had, its
        names mean the tiers, so that an agent or a profile that was written for it works."""
        if name.lower() in TIERS:
            return self.ladder[TIERS.index(name.lower())]
        model = spelt(name)
        if model and is_claude(model) and not (self.anthropic_api_key or is_claude(self.ladder[1])):
            return self.ladder[self.tier(model)]
        return model

    def lacks(self, model: str) -> str:
        """The variable that must be set before this model can be called, or ""."""
        if not (preset := preset_of(model)):
            keyless = is_claude(model) and not self.anthropic_api_key and self.model != ECHO
            return "ANTHROPIC_API_KEY" * keyless
        unset = (fields for fields in preset.needs if not any(getattr(self, f) for f in fields))
        return next(unset, ("",))[0].upper()

    def describe(self, name: str) -> Model:
        """Its limits and prices, the owner's own first."""
        preset = preset_of(name)
        model = look_up(name, getattr(self, preset.url)) if preset else catalog.describe(name)
        for line in self.prices:
            listed, _, numbers = line.partition("=")
            if name.removeprefix(PROXY) in (listed, spelt(listed)) and name != LOCAL:
                fresh, output, *cached = map(float, numbers.split("/"))
                return model.priced(fresh, output, cached[0] if cached else fresh)
        return model


class AgentSettings(ModelSettings):
    home: Place = Field(Path("~/.miniclaw"), validate_default=True)
    redis_url: str = Field("", repr=False)
    private_patterns: Patterns = ()
    system_prompt: str = ""
    max_tokens: int = Field(32_000, ge=256, le=128_000)
    max_tool_rounds: int = Field(25, ge=1, le=1000)
    owner_tools: Words = ()
    disabled_tools: Words = ()
    retry_seconds: float = Field(60, ge=0)
    stall_seconds: float = Field(60, gt=0)
    compact_at: int = Field(60_000, ge=1000)
    token_budget: int = Field(12_000, ge=0)
    monthly_budget: Dollars | None = None
    members_budget: Dollars = 50
    total_daily_budget: Dollars | None = None
    total_monthly_budget: Dollars | None = None
    turn_budget: Dollars = 3
    workspace_mb: int = Field(500, ge=1)
    audit_days: int = Field(90, ge=1)
    timezone: str = ""

    @cached_property
    def zone(self) -> tzinfo:
        """The time zone of people who have not chosen one."""
        if self.timezone:
            return ZoneInfo(self.timezone)
        import tzlocal

        with suppress(LookupError, ValueError):
            return tzlocal.get_localzone()
        return UTC

    @property
    def kept_file_bytes(self) -> int:
        """The part of a person's quota that holds the pictures of their conversations."""
        return self.workspace_mb * 2**20 // 4

    def connector(
        self, guard: Callable[[str], bool] | None = None, **options: Any
    ) -> "aiohttp.BaseConnector":
        """The way out through the operator's proxies, which the gateway's settings supply.

        `guard` says whether an IP address may be reached. `options` are TCPConnector's.
        """
        raise NotImplementedError

    async def connect(
        self, host: str, port: int, guard: Callable[[str], bool], *, tls: bool
    ) -> Streams | None:
        """A TCP connection by the same way, or None if `guard` passes no address of the host."""
        raise NotImplementedError

    def summarise_at(self, private: bool) -> int:
        """The tokens in a request at which its older turns are summarised."""
        return int(self.local_context * 0.6) if private else self.compact_at
