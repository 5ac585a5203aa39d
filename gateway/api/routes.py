"""Routes what programs send. Nothing here leads to the dashboard, and the admin token is no key."""

from aiohttp import web

from agent_core.catalog import LOCAL
from agent_core.context import Context
from gateway.api import hooks, intake
from gateway.api.completions import Completions
from gateway.api.errors import ApiError, explained
from gateway.api.response import MODEL
from gateway.identity.tokens import hash_of
from gateway.runtime import Gateway

NO_KEY = "Send a valid key as `Authorization: Bearer KEY`. /key in a direct chat makes one."
NO_PATH = "There is nothing here. The endpoints are /v1/chat/completions and /v1/models."


class Api:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway, self._completions = gateway, Completions(gateway)
        self._models = {
            name: {"id": name, "object": "model", "created": 0, "owned_by": MODEL}
            for name in (MODEL, *[LOCAL] * bool(gateway.settings.local_model))
        }

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._answer(request)
        except Exception as error:
            return explained(error, self._gateway.agent.mask).response()

    async def _answer(self, request: web.BaseRequest) -> web.StreamResponse:
        match request.path.strip("/").split("/"):
            case ["hooks", secret]:
                _only("POST", request)
                return await hooks.receive(self._gateway, request, secret)
            case ["v1", "chat", "completions"]:
                _only("POST", request)
                return await self._completions.create(request, await self._caller(request))
            case ["v1", "models", *name]:
                _only("GET", request)
                await self._caller(request)
                if not name:
                    return web.json_response({"object": "list", "data": [*self._models.values()]})
                if model := self._models.get("/".join(name)):
                    return web.json_response(model)
                raise ApiError(404, "model_not_found", f"There is no such model. Use `{MODEL}`.")
        raise ApiError(404, "not_found", NO_PATH)

    async def _caller(self, request: web.BaseRequest) -> Context:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        key = hash_of(secret.strip())
        if scheme.lower() == "bearer" and (ctx := await intake.maker_of(self._gateway, "key", key)):
            return ctx
        raise ApiError(401, "invalid_api_key", NO_KEY)


def _only(method: str, request: web.BaseRequest) -> None:
    if request.method != method:
        raise ApiError(405, "method_not_allowed", f"This address takes only {method}.")
