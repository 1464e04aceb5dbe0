"""Exports a PyTorch module to ONNX, and leaves the module as it was."""

import ast
import contextlib
import copy
import itertools
import logging
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from onnxscript import ir
from torch.nn.parameter import is_lazy

from quantd._errors import ExportError, InvalidInputError
from quantd._export import DynamicAxes
from quantd._export.torch_call import Call, bind, flatten_outputs, unwrap
from quantd._export.torch_check import find_difference, run_module
from quantd._model import Model, load_model
from quantd._support.text import name_list

_TRACED_ROWS = 2  # The exporter takes a size of 1 for a constant.
_MOST_CHECKED_ROWS = 256
_ROOT = "root"


def export_module(module: torch.nn.Module, batch: Any, dynamic_axes: DynamicAxes | None = None) -> Model:
    with tempfile.TemporaryDirectory(prefix="quantd-") as folder:
        path = Path(folder, "model.onnx")
        save_program(export_program(module, batch, dynamic_axes), path)
        return load_model(path, type(unwrap(module)).__name__, copy=True)


def save_program(program: torch.onnx.ONNXProgram, path: Path) -> None:
    """Leaves out the exporter's notes, which hold paths and lines of the user's code. Large weights go beside it."""
    graph = program.model.graph
    nodes = list(ir.traversal.RecursiveGraphIterator(graph))
    values = [*graph.inputs, *graph.initializers.values(), *(value for node in nodes for value in node.outputs)]
    parts: list[ir.Graph | ir.Node | ir.Value] = [graph, *nodes, *values]
    for part in parts:
        part.metadata_props.clear()
    program.save(path)


def export_program(
    module: torch.nn.Module, batch: Any, dynamic_axes: DynamicAxes | None = None, optimize: bool = True
) -> torch.onnx.ONNXProgram:
    """`batch` is an item of the user's data, or its Call.

    Without `optimize`, weights stay as the module has them, and it is for the caller to check the export.
    """
    module = unwrap(module)
    if isinstance(module, torch.jit.ScriptModule):
        raise ExportError("PyTorch's exporter does not take TorchScript; give the module that it was made from")
    if empty := [name for name, tensor in module.named_parameters() if tensor.is_meta or is_lazy(tensor)]:
        raise ExportError(f"the parameter {empty[0]!r} has no values yet; load the module's weights first")
    call = batch if isinstance(batch, Call) else bind(module, batch)
    if unknown := [name for name in dynamic_axes or {} if name not in call.inputs]:
        raise InvalidInputError(f"dynamic_axes names {name_list(unknown)}, but the inputs are {name_list(call.inputs)}")
    device = next((tensor.device for tensor in _state(module)), torch.device("cpu"))
    tensors = [as_input(tensor, device) for tensor in call.inputs.values()]
    with evaluating(module), torch.autocast(device.type, enabled=False), _quiet():
        flat = _Flat(_in_float32(module), call).eval()
        program = _trace_or_explain(flat, tensors, dynamic_axes or {}, optimize)
    assert program.exported_program is not None
    _name_parts(program.model, call, program.exported_program.call_spec.out_spec.context)
    return program


class _Flat(torch.nn.Module):
    """Takes and gives only tensors, as an ONNX graph does."""

    def __init__(self, module: torch.nn.Module, call: Call) -> None:
        super().__init__()
        self.add_module(_ROOT, module)
        self.input_names = list(call.inputs)
        self._run = call.run

    def forward(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
        outputs = flatten_outputs(self._run(self.get_submodule(_ROOT), tensors))
        if not outputs:
            raise ValueError("it returns no tensor")
        return outputs


def _state(module: torch.nn.Module) -> Iterator[torch.Tensor]:
    return itertools.chain(module.parameters(), module.buffers())


def _in_float32(module: torch.nn.Module) -> torch.nn.Module:
    """The server quantizes neither bfloat16 nor float64."""
    is_other = any(tensor.is_floating_point() and tensor.dtype != torch.float32 for tensor in module.parameters())
    return copy.deepcopy(module).float() if is_other else module


def as_input(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """A copy of its own, since the module may write to it and the exporter merges inputs that are one tensor."""
    dtype = torch.float32 if tensor.is_floating_point() else tensor.dtype
    return tensor.to(device, dtype, copy=True, memory_format=torch.contiguous_format)


@contextlib.contextmanager
def evaluating(module: torch.nn.Module) -> Iterator[None]:
    modes = {each: each.training for each in module.modules()}  # A frozen part may differ from the whole.
    try:
        module.eval()
        yield
    finally:
        for each, mode in modes.items():  # Parents come first. Some modules do more in train() than set the flag.
            if each.training != mode:
                each.train(mode)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own insides, and of operators that the model does not have."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            warnings.simplefilter("ignore", DeprecationWarning)
            yield
    finally:
        logger.setLevel(level)


def _trace_or_explain(
    flat: _Flat, tensors: list[torch.Tensor], more_axes: DynamicAxes, optimize: bool
) -> torch.onnx.ONNXProgram:
    """Tries a dynamic batch axis, and then the first batch's own size."""
    rows = next((len(tensor) for tensor in tensors if tensor.ndim), None)
    if rows == 0:
        raise InvalidInputError("the first batch is empty")
    has_rows = [tensor.shape[:1] == (rows,) for tensor in tensors]
    # Tokens and their masks are padded to each batch's own length.
    axes = [
        {*more_axes.get(name, ()), *([1] if tensor.ndim == 2 and not tensor.is_floating_point() else [])}
        for name, tensor in zip(flat.input_names, tensors, strict=True)
    ]
    fixed = [
        {axis % tensor.ndim: torch.export.Dim.AUTO for axis in each} for each, tensor in zip(axes, tensors, strict=True)
    ]
    dynamic = [each | ({0: torch.export.Dim.DYNAMIC} if yes else {}) for each, yes in zip(fixed, has_rows, strict=True)]

    def batch_of(size: int) -> list[torch.Tensor]:
        return [
            tensor[torch.arange(size) % len(tensor)] if yes else tensor
            for tensor, yes in zip(tensors, has_rows, strict=True)
        ]

    with contextlib.suppress(torch.onnx.OnnxExporterError):
        program = _trace(flat, batch_of(_TRACED_ROWS), dynamic, optimize)
        batched = itertools.compress(program.model.graph.inputs, has_rows)
        is_dynamic = not any(value.shape is not None and value.shape.is_static(0) for value in batched)
        if is_dynamic and not (optimize and find_difference(program, flat, map(batch_of, _sizes_to_check(program)))):
            return program
    try:
        program = _trace(flat, tensors, fixed, optimize)
    except torch.onnx.OnnxExporterError as error:
        raise _explain(flat, tensors, error) from error
    if optimize and (difference := find_difference(program, flat, [tensors])):
        raise ExportError(
            f"PyTorch's export of {type(flat.get_submodule(_ROOT)).__name__} does not compute what the module does: "
            f"on the first batch {difference}. Look for state or random numbers that are not tensors"
        )
    logging.getLogger("quantd").warning(
        "the module exports only with a fixed batch size, which is now %s; the samples' first axis is taken for that",
        rows,
    )
    return program


def _sizes_to_check(program: torch.onnx.ONNXProgram) -> set[int]:
    """The exporter follows one side of a branch on the batch size. It notes the bound, which ONNX cannot hold."""
    assert program.exported_program is not None
    batch_axes = {str(value.shape[0]) for value in program.model.graph.inputs if value.shape}
    bounds = [
        each.upper for axis, each in program.exported_program.range_constraints.items() if str(axis) in batch_axes
    ]
    return {1, _TRACED_ROWS + 1, *(int(bound) + 1 for bound in bounds if bound < _MOST_CHECKED_ROWS)}


def _trace(
    flat: _Flat, tensors: list[torch.Tensor], shapes: list[dict[int, Any]], optimize: bool
) -> torch.onnx.ONNXProgram:
    program = torch.onnx.export(
        flat, tuple(tensors), dynamo=True, dynamic_shapes=(tuple(shapes),), optimize=optimize, verbose=False
    )
    assert program is not None
    return program


def _explain(flat: _Flat, tensors: list[torch.Tensor], error: Exception) -> ExportError:
    name = type(flat.get_submodule(_ROOT)).__name__
    try:
        run_module(flat, tensors)
    except Exception as failure:
        given = ", ".join(
            f"{each} {t.dtype} {list(t.shape)}" for each, t in zip(flat.input_names, tensors, strict=True)
        )
        return ExportError(f"{name} does not run on the first batch ({given}): {failure}")
    cause = str(error.__cause__ or error).strip().partition("\n")[0]
    return ExportError(f"PyTorch cannot export {name}: {cause}")


def _name_parts(model: ir.Model, call: Call, output_names: list[str]) -> None:
    """Gives everything the name that it has in the user's code."""
    graph = model.graph
    for value in list(graph.initializers.values()):
        name = str(value.name).removeprefix(f"{_ROOT}.")
        if name not in graph.initializers:
            value.name = name
    for value, name in zip(list(graph.inputs), call.inputs, strict=True):
        value.name = name
        if call.style in ("keywords", "one dict") and not value.uses() and not value.is_graph_output():
            graph.inputs.remove(value)
    for value, name in zip(graph.outputs, output_names, strict=True):
        value.name = f"{name}.output" if name in call.inputs else name
    _name_axes(graph)
    counts: Counter[str] = Counter()
    for node in ir.traversal.RecursiveGraphIterator(graph):
        name = f"{_scope(node)}/{node.op_type}".removeprefix("/")
        node.name = f"{name}_{counts[name]}" if counts[name] else name
        counts[name] += 1
    ir.passes.common.NameFixPass()(model)


def _scope(node: ir.Node) -> str:
    """The submodule that a node came from, such as "layer1.0.conv1"."""
    # A product that the exporter has folded a batch norm into has the batch norm's notes.
    weights = node.inputs[1] if node.op_type in ("Conv", "ConvTranspose", "Gemm") else None
    if weights is not None and str(weights.name).endswith(".weight"):
        return str(weights.name).removesuffix(".weight")
    scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))[:-1]
    return str(scopes[-1]).removeprefix(_ROOT).removeprefix(".") if scopes else ""


def _name_axes(graph: ir.Graph) -> None:
    """The exporter's names, such as s77, say nothing. Axes that it found to be equal keep one name."""
    names: dict[str, str] = {}
    for value in graph.inputs:
        for axis, size in enumerate(value.shape or ()):
            if not isinstance(size, int):
                names.setdefault(str(size), f"{value.name}_{axis}" if axis else "batch")
    produced = (value for node in ir.traversal.RecursiveGraphIterator(graph) for value in node.outputs)
    for value in [*graph.inputs, *produced]:
        if value.shape is not None:
            value.shape = ir.Shape([size if isinstance(size, int) else names.get(str(size)) for size in value.shape])
