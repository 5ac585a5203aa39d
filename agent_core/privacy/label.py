"""The label "private". What carries it goes to the local model or nowhere, never to the cloud.

A turn gets it here, and keeps it. Whatever a private turn stores carries it too.
"""

import re
from dataclasses import replace
from difflib import get_close_matches

from agent_core.catalog import LOCAL
from agent_core.context import Context
from agent_core.util.language import N_, joined
from agent_core.util.patterns import matcher

#: Also as a Chinese keyboard types it, and as Markdown escapes it.
_ANY_TAG = re.compile(r"[@＠](?<=[\[［【 ].) ?([a-zA-Z]{4,8}) ?\\?[\]］】]")
TAGS = ("local", "ollama")
#: It holds the tag, which no translation can touch, so a reply that quotes it is private too.
FOOTNOTE = joined("", [r"*\[@local\] ", N_("This turn is kept from the cloud."), "*"])


def tag_in(text: str) -> str:
    """The private tag's word, or else a near miss of it, which makes a text private too, or ""."""
    words = {word.lower() for word in _ANY_TAG.findall(text)}
    exact = (word for word in TAGS if word in words)
    near = (word for word in words if get_close_matches(word, TAGS, 1, 0.8))
    return next(exact, "") or next(near, "")


def is_marked(patterns: tuple[str, ...], *texts: str) -> bool:
    """Whether these words are private by themselves, whoever said them."""
    return any(tag_in(text) or matcher(patterns)(text) for text in texts)


def is_private(ctx: Context, *texts: str) -> bool:
    """Whether these words of this person, in this turn, are for the local model only."""
    always = ctx.turn.private or ctx.policy.local_only or ctx.prefs.get("model") == LOCAL
    return always or is_marked(ctx.settings.private_patterns, *texts)


def screen(ctx: Context, *texts: str) -> bool:
    """Make the rest of this turn private if these words are, and say whether they are."""
    if private := is_private(ctx, *texts):
        make_private(ctx)
    return private


def make_private(ctx: Context, *, quietly: bool = False) -> None:
    """A note under the answer says so, unless every turn is private."""
    ctx.turn.private, settings = True, ctx.settings
    worth_saying = not quietly and settings.local_model and settings.model != LOCAL
    if worth_saying and FOOTNOTE not in ctx.turn.notes:
        ctx.turn.notes.append(FOOTNOTE)


def labelled(ctx: Context, private: bool) -> Context:
    """For a step that handles only data with this label, whatever the rest of the turn has seen."""
    return replace(ctx, turn=replace(ctx.turn, private=private))
