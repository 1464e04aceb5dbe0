"""Shows how far some work is, and lets another thread stop it."""

from __future__ import annotations

import sys
import threading
import warnings
from typing import TYPE_CHECKING, NoReturn

from quantd._data.arrays import is_instance
from quantd._errors import CancelledError

if TYPE_CHECKING:
    from tqdm import tqdm


class Progress:
    """One bar, on a terminal or in a notebook. Work that is told to stop ends at its next report or pause."""

    def __init__(self, visible: bool = False) -> None:
        self._visible = visible
        self._stopped = threading.Event()
        self._step = ("", 0)
        self._bar: tqdm[NoReturn] | None = None

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def show(self, step: str, done: int = 0, total: int = 0, unit: str = " samples") -> None:
        self.pause(0)
        if not self._visible:
            return
        if self._bar is None or (step, total) != self._step or done < self._bar.n:
            with warnings.catch_warnings(action="ignore"):  # Of a notebook without widgets, where text will do.
                from tqdm.auto import tqdm

            self._erase()
            self._step = (step, total)
            self._bar = tqdm(
                desc=step,
                total=total or None,
                unit=unit,
                unit_scale=unit == "B",
                bar_format=None if done or total else "{desc}",
                leave=False,
                disable=False if is_instance(sys.stderr, "ipykernel.iostream", "OutStream") else None,
            )
        self._bar.update(done - self._bar.n)

    def pause(self, seconds: float) -> None:
        if self._stopped.wait(seconds):
            raise CancelledError("the job was cancelled before it was submitted")

    @property
    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def stop(self) -> None:
        self._stopped.set()

    def _erase(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._bar = None
