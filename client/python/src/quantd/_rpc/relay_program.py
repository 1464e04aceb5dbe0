"""The program that makes a process's gRPC calls for it: `python relay_program.py OWNER_PID`.

Standard input is a Unix socket, over which the owner passes a socket for each call. On that it sends a header, the
serialized requests and None. It gets back the serialized answers, and then the status. Hanging up cancels the call.
Each is one pickle of built-in types, so this program starts without importing the package.
"""

import contextlib
import os
import pickle
import select
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

import grpc

_POLL_SECONDS = 0.5

_channels: dict[str, grpc.Channel] = {}
_channels_lock = threading.Lock()


def _open(address: str, tls: tuple[bytes | None, ...] | None, options: list[tuple[str, Any]]) -> grpc.Channel:
    if tls is None:
        return grpc.insecure_channel(address, options)
    return grpc.secure_channel(address, grpc.ssl_channel_credentials(*tls), options)


def _received(peer: socket.socket) -> Iterator[Any]:
    with peer.makefile("rb") as stream, contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        while (value := pickle.load(stream)) is not None:
            yield value


def _cancel_on_hangup(peer: socket.socket, call: grpc.RpcContext) -> None:
    poller = select.poll()
    poller.register(peer, select.POLLHUP)
    poller.poll()
    call.cancel()


def _relay(peer: socket.socket) -> None:
    received = _received(peer)
    header = next(received, None)
    if header is None:
        return
    with _channels_lock:
        if header["method"] is None:
            if channel := _channels.pop(header["channel"], None):
                channel.close()
            return
        if header["channel"] not in _channels:
            _channels[header["channel"]] = _open(*header["settings"])
        # On the wire, a unary call is a stream of one message each way.
        method: Any = _channels[header["channel"]].stream_stream(header["method"])
        call = method(received, metadata=header["metadata"], timeout=header["timeout"])
    threading.Thread(target=_cancel_on_hangup, args=(peer, call), daemon=True).start()
    with contextlib.suppress(grpc.RpcError):
        for answer in call:
            peer.sendall(pickle.dumps(answer))
    trailers = {key: value for key, value in call.trailing_metadata() or ()}
    peer.sendall(pickle.dumps((call.code().name, call.details() or "", trailers)))


def _serve(peer: socket.socket) -> None:
    try:
        with contextlib.suppress(ConnectionError):
            _relay(peer)
    finally:
        with contextlib.suppress(OSError):
            peer.shutdown(socket.SHUT_RDWR)  # The last of the call's threads to let go of it closes it.


def main(owner: int) -> None:
    control = socket.socket(fileno=sys.stdin.fileno())
    control.settimeout(_POLL_SECONDS)
    while os.getppid() == owner:  # The owner's forked children may keep its end of the socket open.
        with contextlib.suppress(TimeoutError):
            data, descriptors, _, _ = socket.recv_fds(control, 1, 1)
            if not data:
                break
            for descriptor in descriptors:
                threading.Thread(target=_serve, args=(socket.socket(fileno=descriptor),), daemon=True).start()
    os._exit(0)  # Calls may be under way, and nobody is left to hear of them.


if __name__ == "__main__":
    main(int(sys.argv[1]))
