"""A channel to one server, and when a call on it is tried again."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, cast

import grpc

from quantd._endpoint import Endpoint
from quantd._errors import QuantdError, UnavailableError, status_error
from quantd._private_server import PrivateServer, find_program
from quantd._progress import Progress
from quantd.v1 import service_pb2_grpc

T = TypeVar("T")

_PATIENCE = 60.0
_FIRST_PATIENCE = 2.0  # With a server that has never answered, whose address may be wrong.
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_CLOSED = "the client is closed"


class Attempt:
    """One try at some calls."""

    def __init__(self, stub: object, token: str) -> None:
        self._stub = stub
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        self.made_progress = False
        """Setting it renews the patience."""

    def call(self, method: str, request: object, timeout: float | None = None) -> Any:
        return getattr(self._stub, method)(request, metadata=self._metadata, timeout=timeout)

    def stream(self, method: str, request: object, timeout: float | None = None) -> Iterator[Any]:
        call = self.call(method, request, timeout)
        try:
            for answer in call:
                self.made_progress = True
                yield answer
        finally:
            call.cancel()


class Incomplete(Exception):
    """An attempt ended without an error, and without its work done."""


class Connection:
    """Connects at the first call. Without an endpoint, it starts a private server then."""

    def __init__(self, endpoint: Endpoint | None, retry_for: float | None) -> None:
        self.is_private = endpoint is None
        self._program = find_program() if endpoint is None else ""
        self._endpoint = endpoint
        self._retry_for = 0 if self.is_private else retry_for  # Nobody would restart a private server.
        self._server: PrivateServer | None = None
        self._channels: dict[int, grpc.Channel] = {}  # By process: a channel does not work across a fork.
        self._locks: dict[int, threading.Lock] = {}  # Likewise: a thread that a child lacks may hold the parent's.
        self._has_answered = False
        self._is_closed = False

    def close(self) -> None:
        with self._lock():
            self._is_closed = True
            if channel := self._channels.pop(os.getpid(), None):
                channel.close()
            if self._server:
                self._server.stop()

    def call(self, method: str, request: object, progress: Progress | None = None) -> Any:
        return self.retry(lambda attempt: attempt.call(method, request), progress)

    def retry(self, work: Callable[[Attempt], T], progress: Progress | None = None) -> T:
        """Repeats `work` while the server is away or says that it is busy."""
        failing_since = None
        backoff = _FIRST_PAUSE
        while True:
            endpoint, channel = self.connect()
            attempt = Attempt(service_pb2_grpc.QuantizerStub(channel), endpoint.token)  # type: ignore[no-untyped-call]
            try:
                answer = work(attempt)
                self._has_answered = True
                return answer
            except Exception as failure:
                if self._is_closed:
                    raise UnavailableError(_CLOSED) from failure
                if not isinstance(failure, grpc.RpcError | Incomplete):
                    raise
                self._has_answered |= attempt.made_progress
                error, pushback = self._explain(failure, endpoint)
            if attempt.made_progress:
                failing_since, backoff = None, _FIRST_PAUSE
            # The server ends a stream that has stalled with CANCELLED.
            pause = backoff if error.code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED) else pushback
            is_first_failure = failing_since is None
            failing_since = failing_since or time.monotonic()
            if pause is None or time.monotonic() + pause - failing_since > self._patience():
                raise error
            if is_first_failure:
                logging.getLogger("quantd").warning("trying again: %s", error)
            # Clients that failed together must not all come back together. The user's seeded generator is left alone.
            (progress or Progress()).pause(pause * random.SystemRandom().uniform(1, 1.25))
            backoff = min(2 * backoff, _LONGEST_PAUSE)

    def _patience(self) -> float:
        if self._retry_for is not None:
            return self._retry_for
        return _PATIENCE if self._has_answered else _FIRST_PATIENCE

    def _lock(self) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def connect(self) -> tuple[Endpoint, grpc.Channel]:
        with self._lock():
            if self._is_closed:
                raise UnavailableError(_CLOSED)
            if self._endpoint is None:
                self._server = PrivateServer(self._program)
                self._endpoint = Endpoint(self._server.address, is_private=True)
            if os.getpid() not in self._channels:
                self._channels[os.getpid()] = self._endpoint.open_channel()
            return self._endpoint, self._channels[os.getpid()]

    def _explain(self, failure: Exception, endpoint: Endpoint) -> tuple[QuantdError, float | None]:
        """The error, and the seconds after which a busy server asks to be tried again."""
        if isinstance(failure, Incomplete):
            code, message, trailers = grpc.StatusCode.UNAVAILABLE, str(failure), {}
        else:
            call = cast(grpc.Call, failure)
            code, message = call.code(), call.details() or ""
            trailers = {key: str(value) for key, value in cast(Any, call.trailing_metadata() or ())}
        if code != grpc.StatusCode.UNAVAILABLE:
            self._has_answered = True
        else:
            # That is all that a server with TLS shows to a client without.
            was_dropped = "Socket closed" in message or "Connection reset" in message
            message = f"the server at {endpoint.address} is unavailable: {message}"
            if was_dropped and not (endpoint.tls or self._has_answered or self.is_private):
                message += "; if it uses TLS, give a Client tls=True or tls_ca"
        hint = trailers.get("grpc-retry-pushback-ms", "")
        is_busy = code == grpc.StatusCode.RESOURCE_EXHAUSTED and hint.isdecimal()
        pushback = max(int(hint) / 1000, _FIRST_PAUSE) if is_busy else None
        return status_error(code, message, trailers.get("quantd-reason", "")), pushback
