"""One server on loopback for all of a runner's agents. A key names an episode, for as long as that lasts."""

import contextlib
import functools
import json
import secrets
from collections.abc import Iterator

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from spicegym.agents.programs.apis import Body, Unsupported
from spicegym.agents.programs.launching import Access
from spicegym.agents.programs.session import Refused, Session, ended
from spicegym.envs.adapters.mcp import Listener, read_body, tool_app
from spicegym.envs.adapters.openenv import ClientError
from spicegym.errors import InfrastructureError
from spicegym.model import ToolCall

_MAX_BODY_BYTES = 32 * 2**20
_MCP = "/mcp/"
_MODELS = {"object": "list", "data": [{"id": "spicegym", "object": "model", "created": 0, "owned_by": ""}]}


class Gateway:
    def __init__(self) -> None:
        self._sessions: dict[str, Session] = {}
        self._listener = Listener(self._answer, "127.0.0.1", port=0)

    @contextlib.contextmanager
    def serving(self, session: Session, task: str) -> Iterator[Access]:
        key, url = f"spicegym-{secrets.token_hex(20)}", self._listener.url
        self._sessions[key] = session
        try:
            yield Access(task, f"{url}/v1", key, f"{url}{_MCP}{key}")
        finally:
            del self._sessions[key]

    def close(self) -> None:
        self._listener.close()

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, path = Request(scope, receive), scope["path"].rstrip("/")
        bearer = request.headers.get("authorization", "").rpartition(" ")[2]
        keys = (
            [path.removeprefix(_MCP)] if path.startswith(_MCP) else [bearer, request.headers.get("x-api-key")]
        )
        if not (session := next(filter(None, (self._sessions.get(key or "") for key in keys)), None)):
            return await _refusal(ended())(scope, receive, send)
        session.was_reached = True
        try:
            if path.startswith(_MCP):
                tools = tool_app(session.episode.tools, functools.partial(_act, session), _MAX_BODY_BYTES)
                return await tools(scope, receive, send)
            response = await _call_model(session, request, path)
        except ClientDisconnect:
            return None
        except Refused as refused:
            response = _refusal(refused)
        except Unsupported as unsupported:
            session.excuse = InfrastructureError(str(unsupported))
            response = _refusal(Refused(400, "unsupported", str(unsupported)))
        except Exception as error:
            session.stop(InfrastructureError(f"The gateway failed: {error!r}"))
            response = _refusal(Refused(500, "server_error", "The gateway failed."))
        return await response(scope, receive, send)


async def _call_model(session: Session, request: Request, path: str) -> Response:
    if path == "/v1/models":
        return _json(_MODELS)
    if not (api := session.apis.get(path)):
        raise Unsupported(f"the route {path:.80}")
    if (content := await read_body(request, _MAX_BODY_BYTES)) is None:
        raise Refused(413, "request_too_large", f"A request has at most {_MAX_BODY_BYTES:,} bytes.")
    try:
        asked = api.read(body := json.loads(content))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = f"{type(error).__name__}: {error!s:.300}"
        raise Refused(400, "invalid_request", f"The request cannot be read ({cause}).") from None
    whole = api.write(body, asked, await session.serve(lambda: session.complete(asked)))
    return (
        Response(api.stream(body, whole), media_type="text/event-stream")
        if body.get("stream")
        else _json(whole)
    )


async def _act(session: Session, action: str | ToolCall) -> Body:
    try:
        observation, done = await session.serve(lambda: session.act(action))
    except Refused as refused:
        raise ClientError(refused.code, str(refused)) from None
    return {"observation": observation, "done": done}


def _refusal(refused: Refused) -> Response:
    """In a form that OpenAI's clients and Anthropic's both read, and do not retry."""
    kind = "api_error" if refused.status >= 500 else "invalid_request_error"
    error = {"type": kind, "code": refused.code, "message": str(refused)}
    return _json({"type": "error", "error": error}, refused.status)


def _json(body: Body, status: int = 200) -> Response:
    return Response(json.dumps(body), status, {"x-should-retry": "false"}, "application/json")
