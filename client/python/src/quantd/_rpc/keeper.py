"""The program that runs a private quantd: `python keeper.py OWNER_PID QUANTD`.

It ends the server and removes its folder when told to, or when the owner is gone for whatever cause. The owner cannot
do that itself: it may be killed, a parent-death signal comes when the starting *thread* ends, and a pipe stays open
for as long as any forked child has it.
"""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

_PR_SET_PDEATHSIG = 1
_LONGEST_SOCKET_PATH = 107
_SIGNALS = {signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGCHLD}


def _become_server() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def _tell_owner(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):  # It listens only until the server has started.
        os.write(sys.stdout.fileno(), os.fsencode(f"{line}\n"))


def keep(owner: int, program: str, folder: Path) -> None:
    # A socket in a private folder keeps other users out, if its path fits.
    socket = folder / "socket"
    address = f"unix:{socket}" if len(os.fsencode(socket)) <= _LONGEST_SOCKET_PATH else "127.0.0.1:0"
    flags = ["--listen", address, "--metrics-listen", "", "--data-dir", str(folder / "data"), "--workers", "1"]
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen([program, *flags, "--private"], stderr=log, preexec_fn=_become_server)
    while os.getppid() == owner and server.poll() is None:
        received = signal.sigtimedwait(_SIGNALS, 0.2)
        if received and received.si_signo != signal.SIGCHLD:
            break
    if server.poll() is not None:
        lines = (folder / "log").read_text(errors="replace").splitlines()
        _tell_owner(lines[-1] if lines else f"it ended with status {server.returncode}")
    server.terminate()
    server.wait()


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    with tempfile.TemporaryDirectory(prefix="quantd-") as scratch:
        try:
            keep(int(sys.argv[1]), sys.argv[2], Path(scratch))
        except OSError as error:
            _tell_owner(str(error))
