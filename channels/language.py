"""Marks what an adapter says in a chat. The gateway brings the catalogues."""

from collections.abc import Callable

#: The gateway puts its own `tr` here, which this package cannot import.
translator: Callable[..., str] = str.format


def tr(message: str, /, **values: object) -> str:
    """In the language of the work in hand. A listener has none, and asks `Inbox.translate`."""
    return translator(message, **values)


def N_(message: str) -> str:
    """Marks a constant, or words that the gateway translates."""
    return message
