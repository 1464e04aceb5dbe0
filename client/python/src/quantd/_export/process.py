"""Runs an exporter in another Python, where it cannot disturb the program that trains."""

import logging
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from quantd._errors import CancelledError, ExportError
from quantd._model import Model, load_model
from quantd._support.processes import cleanup_in_this_process, python_environment
from quantd._support.progress import Progress

_LOG_LINES = 30
_POLL_SECONDS = 0.05


class ExportProcess:
    """The caller puts the model into `folder`. An exporter, which program.py runs, adds model.onnx."""

    def __init__(self) -> None:
        self.folder = folder = Path(tempfile.mkdtemp(prefix="quantd-"))
        self._children: list[subprocess.Popen[bytes]] = []
        children = self._children
        self.discard = cleanup_in_this_process(self, lambda: _discard(children, folder))

    def start(self, module: str, arguments: Sequence[str], name: str) -> Callable[[Progress], Model]:
        """Gives the function that waits for the model."""
        program = [sys.executable, "-P", "-m", "quantd._export.program", str(os.getpid())]
        # The GPU's memory is the training program's.
        environment = {**python_environment(), "CUDA_VISIBLE_DEVICES": ""}
        with (self.folder / "log").open("wb") as log:
            child = subprocess.Popen(
                [*program, module, self.folder, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,  # Ctrl-C is for the caller to act on.
            )
        self._children.append(child)
        return lambda progress: self._finish(child, name, progress)

    def _finish(self, child: subprocess.Popen[bytes], name: str, progress: Progress) -> Model:
        try:
            while child.poll() is None:
                progress.pause(_POLL_SECONDS)
            if not self.discard.alive:
                raise CancelledError(f"the program ended while {name} was being exported")
            if (self.folder / "error").exists():
                raise ExportError((self.folder / "error").read_text("utf-8"))
            if child.returncode != 0:
                lines = (self.folder / "log").read_text(errors="replace").splitlines()[-_LOG_LINES:]
                raise ExportError("\n".join([f"cannot export {name} (exit status {child.returncode}):", *lines]))
            for note in (self.folder / "notes").read_text("utf-8").splitlines():
                logging.getLogger("quantd").warning("%s", note)
            return load_model(self.folder / "model.onnx", name, copy=True)
        finally:
            self.discard()


def _discard(children: list[subprocess.Popen[bytes]], folder: Path) -> None:
    for child in children:
        child.kill()
        child.wait()
    shutil.rmtree(folder, ignore_errors=True)
