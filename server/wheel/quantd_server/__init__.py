"""The programs quantd and quantctl. They run as processes of their own, so Python never loads their libraries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

PROGRAMS = Path(__file__).with_name("bin")


def _become(name: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and would pass that on.
    os.execv(PROGRAMS / name, [name, *sys.argv[1:]])


def quantd() -> NoReturn:
    _become("quantd")


def quantctl() -> NoReturn:
    _become("quantctl")
