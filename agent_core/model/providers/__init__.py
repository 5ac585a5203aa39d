"""One module for each kind of server that runs models.

Each has `connect(settings, model)`, and is imported when one of its models is first used.
"""

from abc import ABC, abstractmethod
from importlib import import_module

from agent_core.catalog import describe
from agent_core.model.faults import Fault
from agent_core.model.reply import Reply
from agent_core.model.request import Request
from agent_core.presets import preset_of
from agent_core.settings import AgentSettings
from agent_core.turn.events import Listener


class Provider(ABC):
    """It takes and gives the Messages API's blocks, whatever its own server speaks."""

    #: Its server is the owner's own: a failed call is soon given up, and never falls back.
    on_premises = False

    @abstractmethod
    def encode(self, request: Request, max_tokens: int) -> bytes:
        """The body to send. May raise TooLong."""

    @abstractmethod
    async def stream(self, body: bytes, reply: Reply, emit: Listener) -> None:
        """One attempt. `reply` keeps the usage so far if this raises Fault or is cancelled."""

    def adapt(self, request: Request, fault: Fault) -> bool:
        """Learn from a refusal what the model cannot take. True if another try is worth it."""
        return False

    async def models(self) -> set[str]:
        """The ids of those on offer, if it lists them, which costs nothing. Raises Fault."""
        return set()

    async def aclose(self) -> None:
        return


def module_of(model: str) -> str:
    preset = preset_of(model)
    return f"{__name__}.{preset.module if preset else describe(model).provider}"


def connect(model: str, settings: AgentSettings) -> Provider:
    provider: Provider = import_module(module_of(model)).connect(settings, model)
    return provider
