"""A quantd of this process's own."""

import contextlib
import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from quantd._errors import UnavailableError
from quantd._support.processes import cleanup_in_this_process


def find_program() -> str:
    """The one that pip installed, also where its environment is not active, or else the one on PATH."""
    with contextlib.suppress(ModuleNotFoundError):
        return str(importlib.import_module("quantd_server").PROGRAMS / "quantd")
    program = shutil.which("quantd")
    if program is None:
        raise UnavailableError(
            "there is no server: install quantd[server] with pip, put the program quantd on PATH, "
            "or name a running one with server='HOST:PORT' or QUANTD_SERVER"
        )
    return str(Path(program).absolute())


class PrivateServer:
    """It ends with `stop()`, with this object, or with this process, whichever comes first."""

    def __init__(self, program: str) -> None:
        keeper = subprocess.Popen(
            [sys.executable, "-I", "-S", Path(__file__).with_name("keeper.py"), str(os.getpid()), program],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            start_new_session=True,  # It misses the terminal's Ctrl-C, and so is still there to cancel the job.
        )
        self.stop = cleanup_in_this_process(self, lambda: _stop(keeper))
        assert keeper.stdout
        with keeper.stdout as output:
            line = os.fsdecode(output.readline()).rstrip("\n")
        if not line.startswith("listening on "):
            self.stop()
            raise UnavailableError(f"cannot start a private quantd from {program}: {line}")
        self.address = line.removeprefix("listening on ")


def _stop(keeper: subprocess.Popen[bytes]) -> None:
    keeper.terminate()
    keeper.wait()
