"""The audit log: who did what, where, and how it ended. It never holds anyone's text."""

import itertools
import secrets
import time
from collections.abc import Callable

from agent_core.context import Context
from agent_core.store import Op, ops

#: Keyed by `key_at`, so that a span of time is a range.
SPACE = "audit"
_PROCESS, _numbers = secrets.token_hex(3), itertools.count()


def key_at(moment: float) -> str:
    return f"{int(moment * 1000):013}"


def begin(ctx: Context, kind: str, what: str) -> Callable[..., Op]:
    """For an act whose outcome is not known yet. Each step that this gives replaces the last."""
    now = time.time()
    who = {"person": ctx.person, "account": ctx.actor.account, "chat": ctx.room.chat}
    row = {"at": now, "kind": kind, "what": what, "turn": ctx.turn.id} | who
    key, ttl = f"{key_at(now)}-{_PROCESS}{next(_numbers):09}", ctx.settings.audit_days * 86400
    return lambda outcome, **facts: ops.put(SPACE, key, row | {"outcome": outcome} | facts, ttl)


def record(ctx: Context, kind: str, what: str, outcome: str = "ok", **facts: object) -> Op:
    """`kind` is turn, command, job, tool, approval, connection or admin."""
    return begin(ctx, kind, what)(outcome, **facts)
