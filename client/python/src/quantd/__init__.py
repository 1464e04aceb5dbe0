"""Quantizes ONNX, PyTorch and Keras models to int8 on a quantd server.

result = quantd.quantize(model, calib=loader, min_sqnr=30)
result.save("model.int8.onnx")
"""

import importlib
from typing import TYPE_CHECKING

from quantd._client import Client, quantize
from quantd._errors import (
    AuthenticationError,
    CancelledError,
    ConflictError,
    ExportError,
    InvalidInputError,
    LimitError,
    NotFoundError,
    QuantdError,
    ServerError,
    UnavailableError,
)
from quantd._export.dispatch import export
from quantd._folder import Folder
from quantd._job import Job
from quantd._model import Model
from quantd._options import CompareOptions, LayerOptions, Options
from quantd._plan import Plan
from quantd._record import record
from quantd._report import Report
from quantd._result import AccuracyError, Result

__version__ = "0.1.0"
__all__ = [
    "AccuracyError",
    "AuthenticationError",
    "CancelledError",
    "Client",
    "CompareOptions",
    "ConflictError",
    "ExportError",
    "Folder",
    "InvalidInputError",
    "Job",
    "LayerOptions",
    "LimitError",
    "Model",
    "NotFoundError",
    "Options",
    "Plan",
    "QuantdError",
    "Report",
    "Result",
    "ServerError",
    "UnavailableError",
    "export",
    "quantize",
    "record",
]

if TYPE_CHECKING:
    from quantd import torch as torch
else:

    def __getattr__(name: str) -> object:
        # It imports PyTorch, which takes seconds and may be absent.
        if name == "torch":
            return importlib.import_module("quantd.torch")
        raise AttributeError(f"module 'quantd' has no attribute {name!r}")
