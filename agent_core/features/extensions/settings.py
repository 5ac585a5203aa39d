from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, field_validator, model_validator

from agent_core.settings import Section, Words


class Hook(Section):
    """One `[[hooks]]` table."""

    model_config = ConfigDict(extra="forbid")

    when: Annotated[
        Literal["before", "after"], BeforeValidator(lambda value: str(value).lower())
    ] = "before"
    tools: Words = ("*",)
    command: str = ""
    python: str = ""
    timeout: float = Field(10, gt=0, le=600)

    @model_validator(mode="after")
    def _one_action(self) -> Self:
        if bool(self.command) == bool(self.python) or (self.python and ":" not in self.python):
            raise ValueError('give either command = "./check.sh" or python = "hooks.py:check"')
        return self


class ExtensionSettings(Section):
    hooks: Annotated[
        tuple[Hook, ...],
        BeforeValidator(lambda value: [value] if isinstance(value, dict) else value),
    ] = ()
    skill_folders: Words = (
        "~/.claude/skills",
        "~/.agents/skills",
        "~/.codex/skills",
        "~/.cursor/skills",
    )
    mcp_client: bool = True
    mcp_start_seconds: float = Field(60, gt=0)
    mcp_call_seconds: float = Field(120, gt=0)
    mcp_connections: int = Field(32, gt=0)
    mcp_key: str = Field("", repr=False)

    @field_validator("mcp_key")
    @classmethod
    def _long_enough(cls, key: str) -> str:
        if 0 < len(key) < 32:
            raise ValueError("use at least 32 random characters, as from `openssl rand -hex 32`")
        return key
