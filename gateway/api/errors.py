"""Errors, in the shape that OpenAI's clients read."""

import logging

from aiohttp import web

from agent_core.billing.ledger import OverBudget
from agent_core.errors import Problem
from agent_core.model.faults import ModelFailed, Rejected, TooLong
from agent_core.store import Json
from agent_core.turn.rights import RightsLost
from agent_core.util.language import translated
from agent_core.util.masking import Masker

log = logging.getLogger(__name__)

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_PROBLEMS = (
    (OverBudget, 429, "insufficient_quota"),
    (RightsLost, 403, "access_changed"),
    (TooLong, 400, "context_length_exceeded"),
    (Rejected, 400, "rejected_by_model"),
    (ModelFailed, 502, "model_failed"),
    (Problem, 400, "not_answered"),
)


class ApiError(Exception):
    def __init__(
        self, status: int, code: str, message: str, param: str | None = None, wait: int = 0
    ) -> None:
        """`wait` is the seconds after which the same request is worth sending again."""
        self.status, self._wait = status, wait
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        self.body: Json = {
            "error": {"message": message, "type": kind, "param": param, "code": code}
        }

    def response(self) -> web.Response:
        # The official clients repeat a 429 or a 5xx by themselves, which would run tools twice.
        headers = {"Retry-After": str(self._wait)} if self._wait else {"X-Should-Retry": "false"}
        if self.status == 401:
            headers["WWW-Authenticate"] = "Bearer"
        return web.json_response(self.body, status=self.status, headers=headers)


def invalid(param: str, message: str) -> ApiError:
    return ApiError(400, "invalid_value", f"{param}: {message}", param)


def explained(error: Exception, mask: Masker) -> ApiError:
    if isinstance(error, ApiError):
        return error
    for kind, status, code in _PROBLEMS:
        if isinstance(error, kind):
            return ApiError(status, code, mask.everything(translated(error)))
    if isinstance(error, TimeoutError):
        return ApiError(503, "store_down", "The store does not answer. Try again soon.", wait=10)
    if isinstance(error, ConnectionError):
        return ApiError(400, "cut_off", "The request was cut off.")
    log.error("A program's request failed", exc_info=error)
    return ApiError(500, "internal_error", "Something went wrong. The log has the trace.")
