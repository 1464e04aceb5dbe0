"""Cleaning up that a forked child must not do."""

import os
import weakref
from collections.abc import Callable


def cleanup_in_this_process(owner: object, cleanup: Callable[[], object]) -> Callable[[], object]:
    """Runs `cleanup` once: when the result is called, when `owner` is collected, or at exit."""
    process = os.getpid()
    return weakref.finalize(owner, lambda: cleanup() if os.getpid() == process else None)
