"""Running the application."""

import gc
import os
import secrets
import socket
import sys
import urllib.parse
from collections.abc import Sequence

import uvicorn

from iidlp.study.serve import app, guards
from iidlp.study.serve.fieldwork import Fieldwork
from iidlp.study.serve.refits import Refitter

_SHORTEST_SECRET = 16
_KEEP_ALIVE = 75  # seconds, which is longer than most questions take


class Server:
    """A socket and who may use it. The settings are checked before a study takes time to open.

    Args:
        host: The address to listen on.
        port: 0 takes a free one.
        names: Host names to answer to. On loopback they are beside its own.
        origins: Other sites whose pages may call the API.
    """

    def __init__(self, host: str, port: int, names: Sequence[str], origins: Sequence[str]) -> None:
        self._origins = list(map(guards.origin_of, origins))
        self._names = [*names, *guards.LOOPBACK] if names or host in guards.LOOPBACK else []
        self._given_secret = os.environ.get("IIDLP_SECRET")
        self._secret = self._given_secret or secrets.token_urlsafe(24)
        if len(self._secret) < _SHORTEST_SECRET or not self._secret.isascii():
            raise ValueError(f"IIDLP_SECRET must be at least {_SHORTEST_SECRET} ASCII characters")
        if not 0 <= port < 2**16:
            raise ValueError(f"{port} is not a port")
        # It listens only once it can answer, so that nobody who connects waits for the compiler.
        self._socket = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        try:
            self._socket.bind((host, port))
        except OSError as error:
            raise ValueError(f"cannot listen on {host}, port {port}: {error.strerror}") from None
        self._url = f"http://{f'[{host}]' if ':' in host else host}:{self._socket.getsockname()[1]}"

    def run(self, fieldwork: Fieldwork, refit_command: Sequence[str] | None) -> None:
        """Serves until interrupted. `refit_command` starts a process at `refits.work`."""
        refitter = Refitter(refit_command, fieldwork.adopt) if refit_command else None
        routes = app.build(
            fieldwork, refitter, self._secret, names=self._names, origins=self._origins
        )
        # A log of requests would hold the tokens.
        settings = uvicorn.Config(
            routes, access_log=False, log_level="warning", timeout_keep_alive=_KEEP_ALIVE, ws="none"
        )
        gc.freeze()  # A full collection of all that JAX has made would stop every thread.
        sys.setswitchinterval(0.001)  # An export's thread then gives way sooner.
        self._socket.listen(settings.backlog)
        fragment = "" if self._given_secret else f"#secret={urllib.parse.quote(self._secret)}"
        print(
            f"Respondents: {self._url}/\nResearcher: {self._url}/researcher{fragment}", flush=True
        )
        try:
            uvicorn.Server(settings).run([self._socket])
        finally:
            if refitter:
                refitter.stop()
