"""Turns each kind of model into ONNX."""

import importlib.util
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from quantd._data.arrays import is_instance
from quantd._data.samples import Samples
from quantd._errors import ExportError, InvalidInputError
from quantd._export import DynamicAxes
from quantd._folder import Folder, load_folder
from quantd._model import Model, load_model, model_from_proto
from quantd._support.progress import Progress

# Naming the frameworks' classes here would make a type checker need them all.
ModelLike = object

PendingExport = Callable[[Progress], Model]

_EXTRAS = {"torch": ("onnx", "onnxruntime", "onnxscript", "cloudpickle"), "tensorflow": ("tensorflow", "tf2onnx")}


def export(model: ModelLike, example: Any = None, *, dynamic_axes: DynamicAxes | None = None) -> Model:
    """The float ONNX model that `quantize` would send.

    Args:
        model: Anything that `quantize` takes.
        example: Data in any form that `calib` takes, of which the first batch is used.
        dynamic_axes: For a PyTorch module, more axes whose size may vary, by input name: `{"audio": [1]}`.
    """
    if dynamic_axes and not is_instance(model, "torch.nn", "Module"):
        raise InvalidInputError("dynamic_axes applies only to a PyTorch module")
    samples = None if example is None else Samples(example, "example")
    return _start(model, samples, copy=True, dynamic_axes=dynamic_axes)(Progress())


def to_one_model(model: ModelLike, samples: Samples | None, progress: Progress) -> Model:
    """As to_model, for a call that takes no folder."""
    if is_folder(model):
        raise InvalidInputError(f"{model}: only quantize takes a folder; give one of its .onnx files")
    return to_model(model, samples, progress)


def to_model(model: ModelLike, samples: Samples | None, progress: Progress) -> Model:
    """For a caller that waits, and so cannot change the model meanwhile."""
    progress.show("export")
    return _start(model, samples, copy=False)(progress)


def snapshot(model: ModelLike, samples: Samples | None) -> PendingExport:
    """Copies the model as it is now, and gives the slow rest of the work, which any thread may do."""
    if is_instance(model, "torch.nn", "Module"):
        _require("torch")
        from quantd._export.torch_snapshot import snapshot_module

        return snapshot_module(model, _first_batch(samples))
    return _start(model, samples, copy=True)


def _start(model: Any, samples: Samples | None, copy: bool, dynamic_axes: DynamicAxes | None = None) -> PendingExport:
    is_path = isinstance(model, str | os.PathLike)
    if isinstance(model, Model):
        ready = model
    elif is_instance(model, "onnx", "ModelProto"):
        ready = model_from_proto(model)
    elif is_instance(model, "torch.nn", "Module"):
        _require("torch")
        from quantd._export.torch_export import export_module

        ready = export_module(model, _first_batch(samples), dynamic_axes)
    elif is_folder(model):
        ready = load_folder(Path(model), copy=copy)
    elif is_path and not Path(model, "saved_model.pb").is_file():
        ready = load_model(Path(model), copy=copy)
    elif is_path or _is_of_tensorflow(model):
        _require("tensorflow")
        from quantd._export.tensorflow_snapshot import snapshot_tensorflow

        return snapshot_tensorflow(model, samples, copy)
    else:
        raise InvalidInputError(
            "expected the path of an ONNX file or a SavedModel, an onnx.ModelProto, a torch.nn.Module "
            f"or a Keras model, but got a {type(model).__name__}"
        )
    return lambda _: ready


def is_folder(model: object) -> bool:
    """Whether it is a folder of ONNX models."""
    is_path = (
        isinstance(model, str | os.PathLike) and Path(model).is_dir() and not Path(model, "saved_model.pb").is_file()
    )
    return is_path or isinstance(model, Folder)


def _is_of_tensorflow(model: object) -> bool:
    return (
        is_instance(model, "keras", "Layer")
        or is_instance(model, "tensorflow", "Module")
        or hasattr(model, "signatures")
    )


def _first_batch(samples: Samples | None) -> Any:
    if samples is None:
        raise InvalidInputError(
            "a PyTorch module is exported with a batch of samples: give some, or give quantd.export(module, batch)"
        )
    return samples.first_batch()


def _require(extra: str) -> None:
    if missing := [name for name in _EXTRAS[extra] if importlib.util.find_spec(name) is None]:
        raise ExportError(f"exporting this model needs {', '.join(missing)}: install quantd with its extra [{extra}]")
