"""Each model's prices, and what it accepts."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from agent_core.presets import CLOUDS, PRESETS, preset_of
from agent_core.store import Json

HAIKU, SONNET, OPUS = "claude-haiku-5-5", "claude-sonnet-5-6", "claude-opus-5-6"
FAMILIES = {"haiku": HAIKU, "sonnet": SONNET, "opus": OPUS, "fable": "claude-fable-5-2"}
LADDER = (HAIKU, SONNET, OPUS)  # by the difficulty of a task
TIERS = ("small", "usual", "strong")  # the steps of a ladder, whichever models are on it
AUTO, ECHO, LOCAL = "auto", "echo", "local"
ANTHROPIC = "anthropic"
PROXY = "proxy/"  # what follows is sent to ANTHROPIC_BASE_URL, even if it names a preset
CLOUD_PREMIUM = 1.1  # what a regional endpoint adds to Claude's prices
SEARCH_DOLLARS = 0.01
THINKING_BUDGETS = {"low": 2000, "medium": 6000, "high": 12_000, "max": 24_000}


@dataclass(frozen=True, slots=True)
class Model:
    """Prices are dollars per million tokens. The defaults describe the newest generation."""

    input: float
    output: float
    cache_read: float
    context: int = 1_000_000
    max_output: int = 128_000
    dear_above: int = 0  # a longer prompt makes every price `dearer` times higher
    dearer: float = 5
    thinks_unasked: bool = True
    can_stop_thinking: bool = False
    adaptive: bool = True  # otherwise thinking takes a budget of tokens, and there is no effort
    provider: str = ANTHROPIC  # a preset, or else the module in `model.providers` that calls it
    guessed: bool = False  # its prices are not known

    def thinking(self, level: str, show: bool, max_tokens: int) -> Json:
        """The request's fields for a `/think` level: "", on, off, low, medium, high or max."""
        if level == "off" and not self.can_stop_thinking:
            level = "low"
        if level == "off" or not (level or self.thinks_unasked):
            return {"thinking": {"type": "disabled"}} if self.thinks_unasked else {}
        display = {"display": "summarized"} if show else {}
        if not self.adaptive:
            budget = min(THINKING_BUDGETS.get(level, 6000), max_tokens - 1000)
            enabled = {"type": "enabled", "budget_tokens": budget, **display}
            return {"thinking": enabled} if budget >= 1024 else {}
        fields: Json = {"thinking": {"type": "adaptive", **display}} if level or show else {}
        return (
            fields | {"output_config": {"effort": level}} if level in THINKING_BUDGETS else fields
        )

    def priced(self, fresh: float, output: float, cache_read: float) -> "Model":
        return replace(self, input=fresh, output=output, cache_read=cache_read, guessed=False)

    def scale(self, prompt_tokens: float) -> float:
        """What turns a price into dollars a token."""
        return self.dearer / 1e6 if 0 < self.dear_above < prompt_tokens else 1e-6

    def bill(self, usage: Json, context: int = 0) -> dict[str, float]:
        """The counts to record for the API's `usage`, with the cost and what the cache saved.

        `context` is the prompt's size, where searches made the model read it several times.
        """
        fresh, output = usage.get("input_tokens") or 0, usage.get("output_tokens") or 0
        read = usage.get("cache_read_input_tokens") or 0
        written = usage.get("cache_creation_input_tokens") or 0
        for_an_hour = (usage.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0
        searches = (usage.get("server_tool_use") or {}).get("web_search_requests") or 0
        prompt = fresh + read + written
        scale = self.scale(context or prompt)
        paid = (fresh + 1.25 * written + 0.75 * for_an_hour) * self.input + read * self.cache_read
        return {
            "calls": 1,
            "input": fresh,
            "output": output,
            "cache_read": read,
            "cache_write": written,
            "cost": (paid + output * self.output) * scale + searches * SEARCH_DOLLARS,
            "saved": (prompt * self.input - paid) * scale,
        }


_OPUS_4 = Model(5, 25, 0.5, thinks_unasked=False, can_stop_thinking=True)
_OPUS_45 = replace(_OPUS_4, context=200_000, max_output=64_000, adaptive=False)
MODELS = {
    HAIKU: Model(0.1, 0.5, 0.01, dear_above=100_000, can_stop_thinking=True),
    SONNET: Model(2, 10, 0.1),
    OPUS: Model(4, 20, 0.2),
    "claude-fable-5-2": Model(8, 40, 0.2),
    "claude-sonnet-5-5": Model(2, 10, 0.1),
    "claude-opus-5-5": Model(4, 20, 0.2),
    "claude-fable-5-1": Model(10, 50, 0.25),
    "claude-fable-5": Model(10, 50, 1),
    "claude-opus-5": Model(5, 25, 0.5, can_stop_thinking=True),
    "claude-sonnet-5": Model(2, 10, 0.2, can_stop_thinking=True),
    "claude-opus-4-8": _OPUS_4,
    "claude-opus-4-7": _OPUS_4,
    "claude-opus-4-6": _OPUS_4,
    "claude-sonnet-4-6": replace(_OPUS_4, input=3, output=15, cache_read=0.3),
    "claude-opus-4-5": _OPUS_45,
    "claude-haiku-4-5": replace(_OPUS_45, input=1, output=5, cache_read=0.1),
}
_FREE = {name: Model(0, 0, 0, provider=name) for name in (ECHO, LOCAL)}
#: Dearer than any known model, so that a budget errs on the safe side.
UNKNOWN = Model(15, 75, 1.5, context=200_000, max_output=32_000, guessed=True)
_NAME = re.compile(r"[\w.:@/+-]{1,200}", re.ASCII)


def describe(name: str) -> Model:
    """`settings.describe` also has the prices of other makers' models, and the owner's own."""
    return MODELS.get(name) or _FREE.get(name) or _unlisted(name)


@lru_cache(maxsize=256)
def _unlisted(name: str) -> Model:
    if not (preset := preset_of(name)):
        return MODELS.get(re.sub(r"-\d{8}$", "", name), UNKNOWN)
    model, claude = UNKNOWN, re.search(r"claude-[a-z]+(-\d{1,2}(?!\d))+", name)
    if preset.module == CLOUDS and claude and (listed := MODELS.get(claude[0])):
        prices = (listed.input, listed.output, listed.cache_read)
        model = listed.priced(*(price * CLOUD_PREMIUM for price in prices))
    return replace(model, provider=name.partition("/")[0])


def is_claude(name: str) -> bool:
    """Whether Anthropic's API serves it, as it does `auto` and any name that we do not know."""
    return describe(name).provider == ANTHROPIC


def is_claude_anywhere(name: str) -> bool:
    """Then it reads PDFs, and thinks as the catalog says."""
    preset = preset_of(name)
    return preset.module == CLOUDS if preset else is_claude(name)


def lineage(name: str) -> str:
    """Models with the same one can read each other's thinking."""
    return "" if is_claude(name) else name


def spelt(name: str) -> str:
    """The id that a person means by this name, or "" if it is no model's."""
    provider, _, rest = name.partition("/")
    if provider.lower() in PRESETS and _NAME.fullmatch(rest):
        return f"{provider.lower()}/{rest}"  # a server may mind the case of the rest
    plain = FAMILIES.get(name.lower(), name.lower())
    return plain if plain in (LOCAL, *MODELS) or plain.startswith("claude-") else ""


@lru_cache(maxsize=16)
def ladder(model: str, small: str, usual: str, strong: str) -> tuple[str, str, str]:
    """A tier that the owner left open stays with the provider of the usual one."""
    usual = usual or (SONNET if is_claude(model) or model in _FREE else model)
    low, high = (HAIKU, OPUS) if is_claude(usual) else (usual, usual)
    return small or low, usual, strong or high
