"""Runs an export in ONNX Runtime, against the module that it was made from.

The server measures against the export, so nothing later could notice that the exporter had changed the model.
"""

import contextlib
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from onnxscript import ir

from quantd._data.arrays import Array, to_numpy

# 30 dB. A GPU's float32 products may have only ten bits.
_RELATIVE_ERROR = 0.03
_ABSOLUTE_ERROR = 1e-5
_DRAWING_OPS = ("Random", "Bernoulli", "Multinomial")
_FATAL_ONLY = 4


def cpu_session(path: Path, settings: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
    settings.intra_op_num_threads = torch.get_num_threads()
    settings.log_severity_level = _FATAL_ONLY  # Its errors are raised too.
    return onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])


def run_module(module: torch.nn.Module, tensors: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
    """On copies of the inputs and the buffers, since it may write to both."""
    # Attention's fast path is not what is exported, and gives other values at padded positions.
    with torch.no_grad(), contextlib.ExitStack() as undo:
        undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
        outputs: dict[str, torch.Tensor] = torch.func.functional_call(
            module, buffers, tuple(tensor.clone() for tensor in tensors)
        )
    return outputs


def find_difference(
    program: torch.onnx.ONNXProgram, module: torch.nn.Module, batches: Iterable[Sequence[torch.Tensor]]
) -> str:
    """Says how the two differ on a batch that the module takes, or gives ""."""
    graph = program.model.graph
    if any(map(_draws, ir.traversal.RecursiveGraphIterator(graph))):
        return ""
    with tempfile.TemporaryDirectory(prefix="quantd-") as folder:
        program.save(path := Path(folder, "model.onnx"))
        try:
            session = cpu_session(path, onnxruntime.SessionOptions())
        except Exception:  # The server's runtime may be newer. If it fails too, it says why.
            return ""
    for tensors in batches:
        try:
            expected = run_module(module, tensors)
        except Exception:  # The export need not take a size that the module does not.
            continue
        feeds = {value.name: to_numpy(tensor) for value, tensor in zip(graph.inputs, tensors, strict=True)}
        try:
            results = session.run(None, feeds)
        except Exception as error:  # ONNX Runtime's errors have no base of their own.
            return f"it fails in ONNX Runtime: {error}"
        if len(results) != len(expected):
            return "it has other outputs"
        for (name, tensor), result in zip(expected.items(), results, strict=True):
            # Classes and indices may differ at a tie.
            if tensor.is_floating_point() and not _is_close(to_numpy(tensor), result):
                return f"its output {name!r} has other values"
    return ""


def _draws(node: ir.Node) -> bool:
    if node.op_type == "Dropout" and len(node.inputs) > 2 and (is_training := node.inputs[2]):
        constant = ir.convenience.get_const_tensor(is_training)
        return constant is None or bool(constant.numpy())
    return node.op_type.startswith(_DRAWING_OPS)


def _is_close(expected: Array, result: Array) -> bool:
    if expected.size != result.size:
        return False
    expected, result = (
        np.nan_to_num(each.astype(np.float64).ravel(), posinf=0, neginf=0) for each in (expected, result)
    )
    allowed = _RELATIVE_ERROR * np.linalg.norm(expected) + _ABSOLUTE_ERROR * np.sqrt(expected.size)
    return bool(np.linalg.norm(expected - result) <= allowed)
