"""The agent's own settings. Each feature adds a model of its own beside its code."""

import asyncio
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, tzinfo
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from agent_core.catalog import FAMILIES, LOCAL, MODELS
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


def _models(names: tuple[str, ...]) -> tuple[str, ...]:
    ids = tuple(FAMILIES.get(name.lower(), name.lower()) for name in names)
    for name in ids:
        if name not in (LOCAL, *MODELS) and not name.startswith("claude-"):
            raise ValueError(f"`{name}` should be local, {', '.join(FAMILIES)} or a model's id")
    return ids


Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
#: A TOML array, or a comma list.
Words = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Place = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
Dollars = Annotated[
    float,
    BeforeValidator(lambda value: value.lstrip("$") if isinstance(value, str) else value),
    Field(ge=0, allow_inf_nan=False),
]


class Section(BaseModel):
    """Some of the settings. A field with `repr=False` is a secret, masked wherever it shows."""

    model_config = ConfigDict(defer_build=True)


class AgentSettings(Section):
    home: Place = Field(Path("~/.miniclaw"), validate_default=True)
    redis_url: str = Field("", repr=False)
    anthropic_api_key: str = Field("", repr=False)
    anthropic_workspace_id: Annotated[str, AfterValidator(_workspace)] = ""
    anthropic_base_url: str = "https://api.anthropic.com"
    model: str = "auto"
    fallback_models: Words = ("claude-sonnet-5-6", "claude-sonnet-5-5", "claude-haiku-5-5")
    member_models: Annotated[Words, AfterValidator(_models)] = ()
    private_patterns: Patterns = ()
    local_url: str = "http://127.0.0.1:11434"
    local_model: str = ""
    local_api_key: str = Field("", repr=False)
    local_context: int = Field(16_000, ge=2000)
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
