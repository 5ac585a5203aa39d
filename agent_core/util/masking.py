"""Keeps secrets, and facts about this machine, out of chats, logs and tool results."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from agent_core.util.credentials import OWN_KEY, keys_in, secrets_in
from agent_core.util.sign_in_address import without_code

MASK = "[hidden]"
Span = tuple[int, int]
_ESCAPE = re.compile(r"\\(?=[!-/:-@\[\]-`{-~])")
_WORD = "".join(map(chr, range(33, 127)))


def secret_in(text: str) -> str:
    """What kind of secret the text seems to hold, or ""."""
    return next((found.kind for found in secrets_in(text)), "")


def without_own_keys(text: str) -> str:
    """Of our API keys and webhooks' addresses only hashes are stored, whoever pastes them."""
    return OWN_KEY.sub(MASK, text)


def fit_to_keep(text: str) -> str:
    """Without our own keys, or a sign-in's code."""
    return without_own_keys(without_code(text))


def without_last_word(text: str) -> str:
    """A streaming text without its unfinished last word, which may be the start of a secret."""
    return text.rstrip(_WORD)


def own_addresses() -> list[str]:
    import ifaddr

    ips = (found.ip for adapter in ifaddr.get_adapters() for found in adapter.ips)
    return [ip if isinstance(ip, str) else ip[0] for ip in ips]


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets: frozenset[str] = frozenset()
        self.add(*secrets)

    def add(self, *secrets: str) -> None:
        # A shorter one would mask ordinary words.
        self._secrets |= {secret for secret in secrets if len(secret) >= 8}

    def secrets(self, text: str) -> str:
        """Mask configured secrets and well-known keys. Every other character stays."""
        return MASK.join(self.split(text)[::2])

    def split(self, text: str) -> list[str]:
        """The text in alternating pieces: plain, secret, plain and so on."""
        return _split(text, self._spans(text))

    def credentials(self, text: str) -> str:
        """Like `secrets`, and masks likely passwords too. For text that is stored or shared."""
        likely = (found[:2] for found in secrets_in(text))
        return MASK.join(_split(text, [*self._spans(text), *likely])[::2])

    def _spans(self, text: str) -> list[Span]:
        spans = self._literal_spans(text)
        # Markdown's escapes vanish when it is rendered, which could put a secret together.
        if "\\" in text and (more := self._literal_spans(_ESCAPE.sub("", text))):
            gone = [escape.start() - n for n, escape in enumerate(_ESCAPE.finditer(text))]
            spans += ((a + bisect_right(gone, a), b + bisect_left(gone, b)) for a, b in more)
        return spans

    def _literal_spans(self, text: str) -> list[Span]:
        spans = [found[:2] for found in keys_in(text)]
        for secret in self._secrets:
            if secret in text:
                spans += (found.span() for found in re.finditer(re.escape(secret), text))
        return spans

    def everything(self, text: str) -> str:
        """Mask secrets, the home folder's path and this machine's addresses."""
        text = self.secrets(text)
        for fact, pattern, stand_in in self._host:
            if fact in text:
                text = pattern.sub(stand_in, text)
        return text

    @cached_property
    def _host(self) -> list[tuple[str, re.Pattern[str], str]]:
        def alone(fact: str, before: str, after: str) -> re.Pattern[str]:
            return re.compile(rf"(?<![{before}]){re.escape(fact)}(?![{after}]|\.\w)", re.ASCII)

        own = (ip for ip in own_addresses() if not ip.startswith(("127.", "::1")))
        facts = [(ip, alone(ip, r"\w.", r"\w"), MASK) for ip in own]
        home = str(Path.home())
        return [*facts, (home, alone(home, r"\w.~", r"\w-"), "~")] if home != "/" else facts


def _split(text: str, spans: list[Span]) -> list[str]:
    cuts = [0]
    for start, end in sorted(spans):
        if start < cuts[-1]:  # they overlap
            cuts[-1] = max(cuts[-1], end)
        else:
            cuts += start, end
    return [text[start:end] for start, end in zip(cuts, [*cuts[1:], len(text)], strict=True)]
