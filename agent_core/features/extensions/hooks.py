"""The operator's own checks before and after a tool. One that fails or hangs blocks the call."""

import asyncio
import inspect
import json
import logging
import os
import runpy
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from fnmatch import fnmatchcase
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal

from pydantic import ConfigDict, ValidationError

from agent_core.context import Context
from agent_core.errors import Problem
from agent_core.feature import Ask, Block, Core, Feature
from agent_core.features.extensions.settings import Hook
from agent_core.sandbox.job import Output
from agent_core.sandbox.process import spawn
from agent_core.settings import Section
from agent_core.store import Json
from agent_core.tool import Call, Result
from agent_core.util.language import N_, joined, tr
from agent_core.util.text import one_line

log = logging.getLogger(__name__)

MAX_AT_ONCE = 16  # of one hook
MAX_OUTPUT = 8 * 2**20
INHERITED_ENV = ("HOME", "LANG", "PATH", "TMPDIR", "TZ", "USER")


class Verdict(Section):
    model_config = ConfigDict(extra="forbid")  # a misspelt "block" must not pass for a yes

    decision: Literal["allow", "block", "ask"] = "allow"
    reason: str = N_("The operator's rules cover this call.")
    input: dict[str, Any] | None = None
    result: str | None = None


class Hooks(Feature):
    def __init__(self, agent: Core, hooks: Sequence[Hook]) -> None:
        super().__init__(agent)
        self._hooks = [_Runner(hook, agent.settings.home) for hook in hooks]

    def _matching(self, when: str, call: Call) -> list["_Runner"]:
        return [
            runner
            for runner in self._hooks
            if runner.hook.when == when
            and any(fnmatchcase(call.name.lower(), name.lower()) for name in runner.hook.tools)
        ]

    async def before_tool(self, ctx: Context, call: Call) -> Block | Ask | None:
        reasons = []
        for runner in self._matching("before", call):
            verdict = await runner.judge(_event(ctx, call))
            if verdict.decision == "block":
                return Block(verdict.reason)
            if verdict.decision == "ask":
                reasons.append(verdict.reason)
            if verdict.input is not None:
                call.input = verdict.input
        return Ask(joined(" ", reasons)) if reasons else None

    async def after_tool(self, ctx: Context, call: Call, result: Result) -> None:
        for runner in self._matching("after", call):
            outcome = {"result": result.text, "is_error": result.is_error}
            verdict = await runner.judge(_event(ctx, call) | outcome)
            action = tr("Read what {tool} gave", tool=call.name)
            if verdict.decision == "block" or (
                verdict.decision == "ask" and not await ctx.approved(action, Ask(verdict.reason))
            ):
                raise Problem(f"The call ran, but its result is withheld: {verdict.reason}")
            if verdict.result is not None:
                result.text = verdict.result


def _event(ctx: Context, call: Call) -> Json:
    who = {"person": ctx.person, "account": ctx.actor.account, "owner": ctx.policy.admin}
    where = {"group": ctx.room.group, "private": ctx.turn.private}
    return {"tool": call.name, "input": call.input} | who | where


class _Runner:
    def __init__(self, hook: Hook, home: Path) -> None:
        self.hook, self._home = hook, home
        self._slots = asyncio.Semaphore(MAX_AT_ONCE)
        self._threads = threading.Semaphore(MAX_AT_ONCE)  # a hung thread keeps its slot
        self._function = cache(self._load)

    async def judge(self, event: Json) -> Verdict:
        hook, text = self.hook, json.dumps(event)
        try:
            async with self._slots, asyncio.timeout(hook.timeout):
                said = await (self._command(text) if hook.command else self._python(text))
            return Verdict.model_validate({} if said is None else said)
        except TimeoutError:
            fault = f"gave no answer in {hook.timeout:g} s"
        except (ValidationError, json.JSONDecodeError):
            fault = 'should answer with nothing, or JSON such as {"decision": "allow"}'
        except Problem as problem:
            fault = str(problem)
        except Exception as error:
            log.exception("The hook %s failed", hook.python or hook.command)
            fault = f"failed with {type(error).__name__}"
        log.warning("The hook `%s` in config.toml %s", hook.python or hook.command, fault)
        return Verdict(decision="block", reason=f"An operator's hook {fault}.")

    async def _command(self, event: str) -> object:
        argv, errors = ["/bin/sh", "-c", self.hook.command], Output()
        env = {name: os.environ[name] for name in INHERITED_ENV if name in os.environ}
        with TemporaryFile() as given, TemporaryFile() as said:

            def check(pid: int = 0) -> None:
                if os.fstat(said.fileno()).st_size + errors.size > MAX_OUTPUT:
                    raise Problem("wrote over 8 MB")

            given.write(f"{event}\n".encode())
            given.seek(0)
            status = await spawn(
                argv, errors, env, cwd=self._home, stdin=given, stdout=said, check=check
            )
            check()
            said.seek(0)
            out, err = said.read().decode(errors="replace").strip(), str(errors).strip()
        if status == 2 and err:
            return {"decision": "block", "reason": one_line(err, 500)}
        if status:
            raise Problem(f"ended with status {status}")
        return json.loads(out) if out else None

    async def _python(self, event: str) -> object:
        """In a daemon thread, not a pool, so that a hung hook blocks neither others nor exit."""
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(self._function()(json.loads(event)))
            except BaseException as error:
                future.set_exception(error if isinstance(error, Exception) else RuntimeError())
            finally:
                self._threads.release()

        if not self._threads.acquire(blocking=False):
            raise Problem("hangs")
        future.set_running_or_notify_cancel()
        threading.Thread(target=work, daemon=True).start()
        said = await asyncio.wrap_future(future)
        return await said if inspect.isawaitable(said) else said

    def _load(self) -> Callable[[Json], Any]:
        place, _, name = self.hook.python.rpartition(":")
        if place.endswith(".py"):
            names = runpy.run_path(str(self._home / Path(place).expanduser()))
        else:
            names = vars(import_module(place))
        if name not in names:
            raise Problem(f"has no function {name}")
        function: Callable[[Json], Any] = names[name]
        return function
