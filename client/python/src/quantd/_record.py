"""Saves what ONNX Runtime's sessions are fed, as calibration data for a folder."""

import contextlib
import heapq
import io
import logging
import random
import threading
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from quantd._data.arrays import Array, is_instance, to_numpy
from quantd._errors import InvalidInputError
from quantd._model import file_outline
from quantd._support.output import StrPath, write_files

_LOG = logging.getLogger("quantd")


@contextlib.contextmanager
def record(folder: StrPath, calib_dir: StrPath, *, max_bytes: int = 512 << 20) -> Iterator[None]:
    """Saves the inputs of each `InferenceSession.run` on a model of the folder, while the block runs.

    Args:
        folder: The float models. Their sessions may be made before the block, or in it.
        calib_dir: Gets a subfolder of .npz files for each model. Give it as `calib`. Earlier files stay.
        max_bytes: Past this size, a random part of the runs is kept, and the models share the room evenly.
    """
    try:
        import onnxruntime
    except ImportError:
        raise InvalidInputError("quantd.record needs the onnxruntime package") from None
    recorder = _Recorder(Path(folder), Path(calib_dir), max_bytes)
    original = onnxruntime.InferenceSession.run

    def run(session: Any, output_names: Any, input_feed: Mapping[str, Any], run_options: Any = None) -> Any:
        outputs = original(session, output_names, input_feed, run_options)
        recorder.add(session, input_feed)
        return outputs

    onnxruntime.InferenceSession.run = run
    try:
        yield
    finally:
        onnxruntime.InferenceSession.run = original
    recorder.warn_of_gaps()


class _Recorder:
    def __init__(self, folder: Path, target: Path, max_bytes: int) -> None:
        if not isinstance(max_bytes, int) or max_bytes <= 0:
            raise InvalidInputError(f"max_bytes: expected a whole number above 0, but got {max_bytes!r}")
        paths = [path for path in sorted(folder.glob("*.onnx")) if not path.name.startswith(".")]
        if not paths:
            raise InvalidInputError(f"{folder}: expected a folder with .onnx files")
        self._inputs = {path: {port.name for port in file_outline(path).inputs} for path in paths}
        self._folder, self._target, self._max_bytes = folder, target, max_bytes
        target.mkdir(parents=True, exist_ok=True)
        self._next = 1 + max((int(file.stem) for file in target.glob("*/*.npz") if file.stem.isdecimal()), default=-1)
        self._lock = threading.Lock()
        self._random = random.Random(0)
        # A decoder's many steps are a group apart, or they would crowd out its prompts.
        self._kept: dict[tuple[Path, bool], list[tuple[float, Path, int]]] = defaultdict(list)
        self._sizes: dict[tuple[Path, bool], int] = defaultdict(int)
        self._least_priority: dict[tuple[Path, bool], float] = defaultdict(float)

    def add(self, session: Any, feed: Mapping[str, Any]) -> None:
        if (model := self._model_of(session)) is None:
            return
        arrays = {name: _array(value) for name, value in feed.items()}
        group = model, any(name.startswith("past") and array.size for name, array in arrays.items())
        with self._lock:
            priority = self._random.random()
            if priority < self._least_priority[group] or len(data := _npz(arrays)) > self._max_bytes:
                self._kept.setdefault(group, [])
                return
            path = self._target / model.stem / f"{self._next:08}.npz"
            self._next += 1
            heapq.heappush(self._kept[group], (priority, path, len(data)))
            self._sizes[group] += len(data)
            if path not in self._make_room():
                write_files({path: [data]})

    def warn_of_gaps(self) -> None:
        if not self._kept:
            _LOG.warning("nothing was recorded: no InferenceSession.run was called on a model of %s", self._folder)
        saved = {model for (model, _), files in self._kept.items() if files}
        for model in sorted({model for model, _ in self._kept} - saved):
            _LOG.warning("no run of %s was kept, for lack of room; raise max_bytes", model.name)

    def _model_of(self, session: Any) -> Path | None:
        """A session that was made from bytes is known by its inputs."""
        if path := getattr(session, "_model_path", None):
            return next((model for model in self._inputs if Path(path).exists() and model.samefile(path)), None)
        names = {port.name for port in session.get_inputs()}
        alike = [model for model, inputs in self._inputs.items() if inputs == names]
        if len(alike) > 1:
            data = getattr(session, "_model_bytes", b"")
            alike = [model for model in alike if model.stat().st_size == len(data) and model.read_bytes() == data]
        return alike[0] if alike else None

    def _make_room(self) -> list[Path]:
        dropped = []
        while sum(self._sizes.values()) > self._max_bytes:
            group = max(self._sizes, key=self._sizes.__getitem__)
            self._least_priority[group], path, size = heapq.heappop(self._kept[group])
            self._sizes[group] -= size
            path.unlink(missing_ok=True)
            dropped.append(path)
        return dropped


def _array(value: Any) -> Array:
    array = to_numpy(value.numpy() if is_instance(value, "onnxruntime", "OrtValue") else value)
    return array.astype(str) if array.dtype.kind == "O" else array


def _npz(arrays: Mapping[str, Array]) -> bytes:
    """Unlike numpy.savez, it takes an input that is named "file"."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    return buffer.getvalue()
