"""`/think`: how hard the model thinks for a person, and whether they see it."""

from agent_core.catalog import THINKING_BUDGETS, describe, is_claude_anywhere
from agent_core.context import Context, Prefs
from agent_core.errors import Problem
from agent_core.feature import Core, Feature, command
from agent_core.features.routing.router import Router
from agent_core.presets import preset_of
from agent_core.util.language import N_, listed, tr

LEVELS = ("on", "off", *THINKING_BUDGETS)
USAGE = N_(
    "Send /think with {levels} or `default` to set how hard I think, and with `show` or `hide` to "
    "see it or not."
)
SHOWN, HIDDEN = N_("Thinking: **{level}**, shown."), N_("Thinking: **{level}**, hidden.")


class Thinking(Feature):
    def __init__(self, agent: Core, router: Router) -> None:
        super().__init__(agent)
        self._router = router

    @command(
        "think",
        "Set thinking: on, off, low, medium, high, max, default, show, hide, status",
        repeatable=True,
    )
    async def think(self, ctx: Context, arguments: str) -> str:
        choices, usage = Prefs(), tr(USAGE, levels=listed(f"`{level}`" for level in LEVELS))
        for word in arguments.lower().split():
            if word in (*LEVELS, "default"):
                choices["think"] = word if word in LEVELS else ""
            elif word in ("show", "hide"):
                choices["show_thinking"] = word == "show"
            elif word != "status":
                raise Problem(usage)
        if choices:
            await ctx.prefer(**choices)
        level = ctx.prefs.get("think", "")
        models = self._router.candidates(ctx)
        lines = [f"- {self._effect(model, level)}" for model in models]
        seen = SHOWN if ctx.prefs.get("show_thinking") else HIDDEN
        head = tr(seen, level=level or "default")
        return "\n".join([head, "", *lines, *([] if choices else ["", usage])])

    def _effect(self, name: str, level: str) -> str:
        """What this level does to a model, going by the fields that a request would have."""
        if not is_claude_anywhere(name):
            if (preset := preset_of(name)) and level in preset.thinking:
                return tr("`{model}` is asked for that, if it has such a setting.", model=name)
            return tr("`{model}` is not affected: its own server decides.", model=name)
        model = describe(name)
        fields = model.thinking(level, False, min(self.agent.settings.max_tokens, model.max_output))
        thinking = fields.get("thinking", {})
        if "output_config" in fields:
            effort = fields["output_config"]["effort"]
            if level == "off":
                return tr(
                    "`{model}` cannot turn thinking off, so it thinks at {effort} effort.",
                    model=name,
                    effort=effort,
                )
            return tr("`{model}` thinks at {effort} effort.", model=name, effort=effort)
        if "budget_tokens" in thinking:
            most = thinking["budget_tokens"]
            return tr("`{model}` thinks for up to {most:,} tokens.", model=name, most=most)
        if thinking["type"] == "adaptive" if thinking else model.thinks_unasked:
            return tr("`{model}` thinks as much as it finds useful.", model=name)
        return tr("`{model}` does not think.", model=name)
