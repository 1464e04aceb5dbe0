"""What the helper processes have in common."""

from __future__ import annotations

import os
import sys
import weakref
from collections.abc import Callable


def python_environment() -> dict[str, str]:
    """For another Python that must find the modules that this one finds."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, sys.path))}


def cleanup_in_this_process(owner: object, cleanup: Callable[[], object]) -> weakref.finalize[[], object]:
    """Runs `cleanup` once, and never in a forked child: when the result is called, `owner` is collected, or at exit."""
    process = os.getpid()
    return weakref.finalize(owner, lambda: cleanup() if os.getpid() == process else None)
