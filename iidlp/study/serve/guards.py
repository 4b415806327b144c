"""What is refused before any work is done: other hosts and origins, large bodies, and floods."""

import collections
import dataclasses
import re
import time
import urllib.parse
from collections.abc import Collection
from typing import NamedTuple

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from iidlp.study.serve.messages import RefusalError

MOST_BYTES = 16_384
"""In a request's body."""
LOOPBACK = ("localhost", "127.0.0.1", "::1")
_REMEMBERED = 100_000  # addresses or tokens
_TOKEN = re.compile("/api/respondents/([^/]{1,64})/")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Rate(NamedTuple):
    """So many at once, and so many a second after that."""

    burst: float
    per_second: float


@dataclasses.dataclass(frozen=True)
class Limits:
    """Rates that a hall of 2,000 people behind one address stays within."""

    requests: Rate = Rate(20_000, 2_000)  # from one address
    enrolments: Rate = Rate(5_000, 5)  # from one address
    respondent: Rate = Rate(300, 30)  # requests with one token


class _Buckets:
    """A token bucket for each of the keys that were seen last."""

    def __init__(self, rate: Rate) -> None:
        self._rate = rate
        self._levels: collections.OrderedDict[str, tuple[float, float]] = collections.OrderedDict()

    def take(self, key: str, what: str) -> None:
        now, (burst, per_second) = time.monotonic(), self._rate
        level, then = self._levels.pop(key, (burst, now))
        level = min(level + (now - then) * per_second, burst)
        self._levels[key] = level - (level >= 1), now
        if len(self._levels) > _REMEMBERED:
            self._levels.popitem(last=False)
        if level < 1:
            limit = f"{burst:,g} at once and then {per_second:,g} a second"
            raise RefusalError(429, f"too many {what}: the limit is {limit}")


class Guard:
    """ASGI middleware that refuses, and that marks every response as not to be cached or framed.

    Args:
        app: What it guards.
        names: The host names that the server answers to, or none for any. A page on another site
            could otherwise point a name of its own at this machine.
        origins: The other sites whose pages may call the API, or put the survey in a frame.
        limits: The rates.
    """

    def __init__(
        self, app: ASGIApp, names: Collection[str], origins: Collection[str], limits: Limits
    ) -> None:
        self._app, self._names, self._origins = app, {name.lower() for name in names}, origins
        self._requests, self._enrolments, self._respondents = map(_Buckets, vars(limits).values())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handles one request."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                framers = " ".join(self._origins) if scope["path"] == "/" else ""
                (headers := MutableHeaders(scope=message)).update(_HEADERS)
                headers["Content-Security-Policy"] += "; frame-ancestors " + (framers or "'none'")
            await send(message)

        try:
            self._admit(scope, Headers(scope=scope))
            body: Message = {"type": "http.request", "body": await _body(receive)}
        except RefusalError as refusal:
            wait = {"Retry-After": "1"} if refusal.status == 429 else {}
            response = JSONResponse({"detail": str(refusal)}, refusal.status, wait)
            return await response(scope, receive, marked)
        unread = [body]

        async def replayed() -> Message:
            return unread.pop() if unread else await receive()

        return await self._app(scope, replayed, marked)

    def _admit(self, scope: Scope, headers: Headers) -> None:
        address, host = (scope.get("client") or [""])[0], headers.get("host", "").lower()
        self._requests.take(address, "requests from this address")
        name = re.sub(r":\d+$", "", host).strip("[]")
        if self._names and name not in self._names:
            raise RefusalError(421, "the server does not answer to this name: add it to --names")
        # A proxy may pass on a name of its own for this server, and the browser the public one.
        origin, own = headers.get("origin"), {host, *self._names.difference(LOOPBACK)}
        if origin and origin not in self._origins and origin.partition("://")[2] not in own:
            raise RefusalError(403, "pages of this origin are not allowed: add it to --origins")
        if int(headers.get("content-length", 0)) > MOST_BYTES:
            raise _too_large()
        if scope["method"] == "POST" and scope["path"] == "/api/respondents":
            self._enrolments.take(address, "enrolments from this address")
        if token := _TOKEN.match(scope["path"]):
            self._respondents.take(token[1], "requests for this respondent")


def origin_of(given: str) -> str:
    """A site's origin as browsers send it."""
    parts = urllib.parse.urlsplit(given.strip().lower())
    named = re.fullmatch(r"[\w.:\[\]-]+", parts.netloc) and parts.path in ("", "/")
    if parts.scheme not in ("http", "https") or not named:
        raise ValueError(f"{given!r} is not an origin: name each, as in https://survey.example.org")
    default = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.removesuffix(default)}"


async def _body(receive: Receive) -> bytes:
    """A body that is sent in chunks has no stated length."""
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body", False)
        if len(body) > MOST_BYTES:
            raise _too_large()
    return body


def _too_large() -> RefusalError:
    return RefusalError(413, f"the body is larger than {MOST_BYTES:,} bytes, which is the limit")
