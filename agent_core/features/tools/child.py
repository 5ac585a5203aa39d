"""Calls a function in a process of its own.

Files, web pages and regexes are untrusted input. If one hangs or crashes its parser, only
a child with time and memory limits is lost. The gateway also need not load the parsers.
"""

import asyncio
import importlib
import json
import os
import pickle
import resource
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from agent_core.errors import Problem
from agent_core.util.language import english, restored, tr, translations
from agent_core.util.slots import Slots

_START = f"import sys; sys.path.insert(0, sys.argv[1]); from {__name__} import serve; serve()"
_slots = Slots(each=2, together=6)


async def call(
    person: str, name: str, *arguments: object, seconds: int = 30, memory_mb: int = 1024
) -> Any:
    """`name` is a module of this package and a function in it, which returns JSON."""
    request, pipe = pickle.dumps((name, arguments, seconds, memory_mb)), asyncio.subprocess.PIPE
    argv = [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[3])]
    env = {k: v for k, v in os.environ.items() if not k.endswith(("_TOKEN", "_KEY", "REDIS_URL"))}
    async with _slots.take(person):
        child = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL, env=env
        )
        try:
            answer, _ = await child.communicate(request)
        finally:
            with suppress(ProcessLookupError):
                child.kill()
    if child.returncode == -signal.SIGALRM:
        raise Problem(
            tr(
                "That took more than {seconds} s. Try something smaller or simpler.",
                seconds=seconds,
            )
        )
    if child.returncode:
        raise Problem(tr("It could not be read: it is damaged or too large."))
    problem, value = json.loads(answer)
    if problem:
        raise Problem(restored(*problem))
    return value


def serve() -> None:
    name, arguments, seconds, memory_mb = pickle.load(sys.stdin.buffer)
    signal.alarm(seconds)
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mb * 2**20,) * 2)
    module, function = name.split(".")
    answer, sys.stdout = sys.stdout, sys.stderr
    try:
        value = getattr(importlib.import_module(f"{__package__}.{module}"), function)(*arguments)
        json.dump([None, value], answer)
    except Problem as problem:
        # In every language, since only the parent knows who will read it.
        json.dump([[english(problem), translations(problem.args[0])], None], answer)
