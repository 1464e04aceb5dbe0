"""Makes gRPC calls through a helper process, so that this one is free to fork.

A child that is forked during a call goes on using the parent's connection, which garbles it. Turning gRPC's fork
handlers off prevents that, but for every library in the process, whose own children then hang in their calls.
"""

import contextlib
import itertools
import os
import pickle
import socket
import subprocess
import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import grpc

from quantd._support.processes import cleanup_in_this_process, python_environment


class CallFailed(Exception):
    def __init__(self, code: grpc.StatusCode, message: str, trailers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.trailers = trailers or {}


class Relay:
    """The helper process, which relay_program.py describes."""

    def __init__(self) -> None:
        control, far_end = _socket_pair()
        with far_end:
            process = subprocess.Popen(
                [sys.executable, "-P", Path(__file__).with_name("relay_program.py"), str(os.getpid())],
                stdin=far_end.fileno(),
                stdout=subprocess.DEVNULL,
                env=python_environment(),
                start_new_session=True,  # It misses the terminal's Ctrl-C, and so is still there to cancel the job.
            )
        self._control, self._process = control, process
        cleanup_in_this_process(self, lambda: _stop(process, control))

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def call(self, header: Mapping[str, Any], requests: Iterable[bytes]) -> Generator[bytes, None, None]:
        """The answers. Closing the iterator, or an exception from `requests`, cancels the call."""
        with self._connected() as peer, peer.makefile("rb") as stream:
            for value in itertools.chain([header], requests, [None]):
                try:
                    peer.sendall(pickle.dumps(value))
                except ConnectionError:  # The call has ended, and its status says why.
                    break
            try:
                while isinstance(answer := pickle.load(stream), bytes):
                    yield answer
            except (EOFError, ConnectionError, pickle.UnpicklingError):
                answer = ("UNAVAILABLE", "the helper process that makes the calls has ended", {})
        code, message, trailers = answer
        if code != "OK":
            raise CallFailed(grpc.StatusCode[code], message, trailers)

    @contextlib.contextmanager
    def _connected(self) -> Iterator[socket.socket]:
        peer, far_end = _socket_pair()
        with peer:
            with far_end, contextlib.suppress(ConnectionError):  # If the helper is gone, reading will show it.
                socket.send_fds(self._control, [b"."], [far_end.fileno()])
            try:
                yield peer
            finally:
                with contextlib.suppress(OSError):
                    peer.shutdown(socket.SHUT_RDWR)  # Closing would not hang up while a forked child has a copy.


# By process: a forked child must outlast its parent's helper, and may have inherited a lock that is held.
_relays: dict[int, Relay] = {}
_locks: dict[int, threading.Lock] = {}


def shared_relay() -> Relay:
    """This process's helper, started if need be."""
    process = os.getpid()
    with _locks.setdefault(process, threading.Lock()):
        if process not in _relays or not _relays[process].is_running:
            _relays[process] = Relay()
        return _relays[process]


def close_channel(channel: str) -> None:
    """Takes no lock, since the garbage collector may call it at any point."""
    relay = _relays.get(os.getpid())
    if relay and relay.is_running:
        with contextlib.suppress(CallFailed):  # This gets no status.
            list(relay.call({"channel": channel, "method": None}, ()))


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    near, far = socket.socketpair()
    for end in near, far:
        end.setblocking(True)  # Whatever the program has given to socket.setdefaulttimeout.
    return near, far


def _stop(process: subprocess.Popen[bytes], control: socket.socket) -> None:
    control.close()
    process.kill()
    process.wait()
