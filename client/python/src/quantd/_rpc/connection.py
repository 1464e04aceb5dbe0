"""A channel to one server, and when a call on it is tried again."""

import contextlib
import logging
import os
import random
import threading
import time
import uuid
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import grpc
from google.protobuf import message_factory
from google.protobuf.message import Message

from quantd._errors import QuantdError, UnavailableError, status_error
from quantd._rpc.endpoint import Endpoint
from quantd._rpc.private_server import PrivateServer, find_program
from quantd._rpc.relay import CallFailed, Relay, close_channel, shared_relay
from quantd._support.progress import Progress
from quantd.v1 import service_pb2

T = TypeVar("T")

_SERVICE = service_pb2.DESCRIPTOR.services_by_name["Quantizer"]
_PATIENCE = 60.0
_FIRST_PATIENCE = 2.0  # With a server that has never answered, whose address may be wrong.
_FIRST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0
_CLOSED = "the client is closed"


class Attempt:
    """One try at some calls. A status other than OK raises CallFailed."""

    def __init__(self, relay: Relay, channel: str, endpoint: Endpoint) -> None:
        self._relay = relay
        metadata = [("authorization", f"Bearer {endpoint.token}")] if endpoint.token else []
        self._header = {"channel": channel, "settings": endpoint.channel_settings(), "metadata": metadata}
        self.made_progress = False
        """Setting it renews the patience."""

    def call(self, method: str, request: Message | Iterable[Message], timeout: float | None = None) -> Any:
        (answer,) = self._answers(method, request, timeout)
        return answer

    def stream(self, method: str, request: Message, timeout: float | None = None) -> Iterator[Any]:
        for answer in self._answers(method, request, timeout):
            self.made_progress = True
            yield answer

    def _answers(self, method: str, request: Message | Iterable[Message], timeout: float | None) -> Iterator[Any]:
        answer_type = message_factory.GetMessageClass(_SERVICE.methods_by_name[method].output_type)
        header = {**self._header, "method": f"/{_SERVICE.full_name}/{method}", "timeout": timeout}
        requests = (each.SerializeToString() for each in ([request] if isinstance(request, Message) else request))
        with contextlib.closing(self._relay.call(header, requests)) as answers:
            yield from map(answer_type.FromString, answers)


class Connection:
    """Connects at the first call. Without an endpoint, it starts a private server then."""

    def __init__(self, endpoint: Endpoint | None, retry_for: float | None) -> None:
        self.is_private = endpoint is None
        self._program = find_program() if endpoint is None else ""
        self._endpoint = endpoint
        self._retry_for = 0 if self.is_private else retry_for  # Nobody would restart a private server.
        self._server: PrivateServer | None = None
        self._channel = uuid.uuid4().hex  # Its name in the relay.
        self._close_channel = weakref.finalize(self, close_channel, self._channel)
        self._locks: dict[int, threading.Lock] = {}  # By process: a thread that a child lacks may hold the parent's.
        self._has_answered = False
        self._is_closed = False

    def another(self) -> "Connection":
        """To the same server, or to a new private one."""
        return Connection(None if self.is_private else self._endpoint, self._retry_for)

    def close(self) -> None:
        with self._lock():
            self._is_closed = True
            self._close_channel()
            if self._server:
                self._server.stop()

    def call(self, method: str, request: Message, progress: Progress | None = None) -> Any:
        return self.retry(lambda attempt: attempt.call(method, request), progress)

    def retry(self, work: Callable[[Attempt], T], progress: Progress | None = None) -> T:
        """Repeats `work` while the server is away or says that it is busy."""
        failing_since = None
        backoff = _FIRST_PAUSE
        while True:
            endpoint, relay = self.connect()
            attempt = Attempt(relay, self._channel, endpoint)
            try:
                answer = work(attempt)
                self._has_answered = True
                return answer
            except CallFailed as failure:
                if self._is_closed:
                    raise UnavailableError(_CLOSED) from None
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

    def connect(self) -> tuple[Endpoint, Relay]:
        """Starts the processes that a call needs."""
        with self._lock():
            if self._is_closed:
                raise UnavailableError(_CLOSED)
            if self._endpoint is None:
                self._server = PrivateServer(self._program)
                self._endpoint = Endpoint(self._server.address, is_private=True)
            return self._endpoint, shared_relay()

    def _explain(self, failure: CallFailed, endpoint: Endpoint) -> tuple[QuantdError, float | None]:
        """The error, and the seconds after which a busy server asks to be tried again."""
        code, message, trailers = failure.code, str(failure), failure.trailers
        if code != grpc.StatusCode.UNAVAILABLE:
            self._has_answered = True
        else:
            advice = "" if self._has_answered or self.is_private else _how_to_connect(message, bool(endpoint.tls))
            message = f"the server at {endpoint.address} is unavailable: {message}{advice}"
        hint = trailers.get("grpc-retry-pushback-ms", "")
        is_busy = code == grpc.StatusCode.RESOURCE_EXHAUSTED and hint.isdecimal()
        pushback = max(int(hint) / 1000, _FIRST_PAUSE) if is_busy else None
        return status_error(code, message, trailers.get("quantd-reason", "")), pushback


def _how_to_connect(failure: str, has_tls: bool) -> str:
    """What to add to gRPC's words for a first connection that failed."""
    if "Connection refused" in failure:
        return "; start quantd there, or leave out server and QUANTD_SERVER to run on this machine"
    if "CERTIFICATE_VERIFY_FAILED" in failure:
        return "; give a Client its certificate, or the authority's, as tls_ca"
    # That is all that a server with TLS shows to a client without.
    if not has_tls and ("Socket closed" in failure or "Connection reset" in failure):
        return "; if it uses TLS, give a Client tls=True or tls_ca"
    return ""
