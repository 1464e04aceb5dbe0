"""Shows how far some work is, and lets another thread stop it."""

from __future__ import annotations

import math
import sys
import threading
import time
import warnings
from typing import TYPE_CHECKING, NoReturn

from quantd._data.arrays import is_instance
from quantd._errors import CancelledError
from quantd._support.summary import stage_name
from quantd._support.text import printable
from quantd.v1 import report_pb2

if TYPE_CHECKING:
    from tqdm import tqdm

LOG_SECONDS = 10


class Progress:
    """One bar, on a terminal or in a notebook, and elsewhere a line now and then.

    Work that is told to stop ends at its next report or pause.
    """

    def __init__(self, visible: bool = False) -> None:
        self._visible = visible
        self._stopped = threading.Event()
        self._step = ("", 0)
        self._bar: tqdm[NoReturn] | None = None
        self._logged_at = time.monotonic()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def show(self, step: str, done: int = 0, total: int = 0, unit: str = " samples", left: str = "") -> None:
        """Without a unit, the bar has `left` in place of its own rate and estimate."""
        self.pause(0)
        if not self._visible:
            return
        if self._bar is None or (step, total) != self._step or done < self._bar.n:
            with warnings.catch_warnings(action="ignore"):  # Of a notebook without widgets, where text will do.
                from tqdm.auto import tqdm

            self._erase()
            self._step = (step, total)
            layout = None if unit else "{l_bar}{bar}| {n_fmt}/{total_fmt}{postfix}"
            self._bar = tqdm(
                desc=step,
                total=total or None,
                unit=unit,
                unit_scale=unit == "B",
                bar_format=layout if done or total else "{desc}",
                leave=False,
                disable=False if is_instance(sys.stderr, "ipykernel.iostream", "OutStream") else None,
            )
        if not self._bar.disable:
            self._bar.set_postfix_str(left, refresh=False)
            self._bar.update(done - self._bar.n)
        elif time.monotonic() - self._logged_at >= LOG_SECONDS:
            self._logged_at = time.monotonic()
            share = f"{100 * min(done, total) // total}%" if total else ""
            print("quantd:", ", ".join(filter(None, [step, share, left])), file=sys.stderr, flush=True)

    def show_job(self, now: report_pb2.Progress) -> None:
        step = stage_name(now.stage) + (f": {printable(now.step)}" if now.step else "")
        seconds = now.seconds_left
        left = f"{math.ceil(seconds)} s left" if seconds < 90 else f"{seconds / 60:.0f} min left"
        self.show(step, now.done, now.total, unit="", left=left if seconds > 0 else "")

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
