"""Copies a module to disk, for another process to export.

A thread will not do, since the exporter patches torch.nn.Module for the whole process while it traces.
"""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cloudpickle
import torch

from quantd._errors import ExportError
from quantd._export.process import ExportProcess
from quantd._export.torch_call import bind, unwrap
from quantd._model import Model
from quantd._support.progress import Progress

_FILE = "module.pt"


def snapshot_module(module: Any, batch: Any) -> Callable[[Progress], Model]:
    module = unwrap(module)
    call = bind(module, batch)
    # Saving a view would save all of the data set that it is a view of.
    call = dataclasses.replace(call, inputs={name: tensor.clone() for name, tensor in call.inputs.items()})
    process = ExportProcess()
    try:
        # cloudpickle, unlike pickle, can save the classes of a script or a notebook.
        torch.save((module, call), process.folder / _FILE, pickle_module=cloudpickle)
    except Exception as error:  # A module's own __getstate__ may raise anything.
        from quantd._export.torch_export import export_module

        process.discard()
        logging.getLogger("quantd").warning(
            "exporting before submit returns, as the module cannot be copied: %s", error
        )
        model = export_module(module, call)
        return lambda _: model
    return process.start(__name__, [], type(module).__name__)


def convert(folder: Path) -> None:
    """Runs in the other process."""
    from quantd._export.torch_export import export_program, save_program

    torch.set_num_threads(1)
    try:
        module, call = torch.load(folder / _FILE, map_location="cpu", weights_only=False)
    except Exception as error:
        raise ExportError(
            f"another process cannot load the module ({error!r}); submit quantd.export(module, batch) instead"
        ) from error
    save_program(export_program(module, call), folder / "model.onnx")
