"""Exports a module so that each ONNX node knows its torch call, and the graph does not depend on the weights."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

import onnx
import onnx_ir as ir
import torch
from onnx_ir.passes import common as passes
from onnxscript import optimizer
from torch import fx, nn
from torch.export.graph_signature import InputKind
from torch.fx import traceback

from quantd._data.arrays import to_numpy
from quantd._export import DynamicAxes
from quantd._export.torch_call import Call
from quantd._export.torch_export import export_program
from quantd._model import Model, model_from_proto
from quantd.torch._constants import State
from quantd.torch._sites import Callee, Site, SiteMode

_SITE_KEY = "quantd_site"


class Origin(NamedTuple):
    site: Site
    fx_node: fx.Node


@dataclass(frozen=True)
class Template:
    """An exported model whose parameters and buffers are still inputs. Filled after training, it fits its plan."""

    proto: onnx.ModelProto
    state_names: frozenset[str]

    def filled(self, module: nn.Module) -> Model:
        model = onnx.ModelProto()
        model.CopyFrom(self.proto)
        del model.graph.input[:]
        for port in self.proto.graph.input:
            if port.name in self.state_names:
                element_type = onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
                array = to_numpy(attrgetter(port.name)(module)).astype(element_type, copy=False)
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, port.name))
            else:
                model.graph.input.append(port)
        return model_from_proto(model)


@dataclass(frozen=True)
class Trace:
    template: Template
    graph: ir.Graph
    origins: dict[ir.Node, Origin]
    # By the name of their placeholder in the fx graph.
    constants: dict[str, State | torch.Tensor]
    calls: dict[Site, Counter[Callee]]


class _Labeller(SiteMode):
    def __init__(self) -> None:
        super().__init__()
        self.sites: list[Site] = []
        self.calls: dict[Site, Counter[Callee]] = {}

    def call(self, site: Site, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        self.sites.append(site)
        with traceback.annotate({_SITE_KEY: len(self.sites) - 1}):
            return function(*args, **kwargs)

    def scope_ended(self, scope: Site, calls: Counter[Callee]) -> None:
        self.calls[scope] = calls


def trace(module: nn.Module, call: Call, dynamic_axes: DynamicAxes | None) -> Trace:
    labeller = _Labeller()
    with labeller.watching(module), traceback.preserve_node_meta():
        program = export_program(module, call, dynamic_axes, optimize=False)
    assert program.exported_program is not None
    model = program.model
    model.graph.name = type(module).__name__
    constants = _constants(program.exported_program)
    state_names = frozenset(leaf.name for leaf in constants.values() if isinstance(leaf, State))
    _simplify(model, state_names)

    fx_nodes = {node.name: node for node in program.exported_program.graph.nodes}
    origins = {}
    for node in model.graph:
        *_, fx_name = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "['']"))
        fx_node = fx_nodes.get(fx_name)
        if fx_node and (label := fx_node.meta.get("custom", {}).get(_SITE_KEY)) is not None:
            origins[node] = Origin(labeller.sites[label], fx_node)
    passes.ClearMetadataAndDocStringPass()(model)  # It holds paths and lines of the user's code.
    return Trace(Template(ir.to_proto(model), state_names), model.graph, origins, constants, labeller.calls)


def _constants(program: torch.export.ExportedProgram) -> dict[str, State | torch.Tensor]:
    constants: dict[str, State | torch.Tensor] = {}
    for spec in program.graph_signature.input_specs:
        if spec.kind in (InputKind.PARAMETER, InputKind.BUFFER):
            # The export holds the module as its one child.
            constants[spec.arg.name] = State(str(spec.target).partition(".")[2])
        elif isinstance(tensor := program.constants.get(str(spec.target)), torch.Tensor):
            constants[spec.arg.name] = tensor
    return constants


def _simplify(model: ir.Model, state_names: frozenset[str]) -> None:
    """Folds the exporter's scaffolding. Its full optimizer would also merge nodes of different calls."""
    graph = model.graph
    for name in sorted(state_names & graph.initializers.keys()):
        value = graph.initializers.pop(name)
        value.const_value = None
        graph.inputs.append(value)
    exported = set(graph)
    optimizer.fold_constants(model, onnx_shape_inference=True)
    optimizer.remove_unused_nodes(model)
    # A plan names these. The exporter's numbers may differ in the process that resumes.
    for number, node in enumerate(node for node in graph if node not in exported):
        node.name = f"{node.op_type}_made_{number}"
    for node in graph:
        for index, value in enumerate(node.outputs):
            if not value.is_graph_output():
                value.name = re.sub(r"[(),; ]", "_", f"{node.name}:{index}")
    passes.NameFixPass()(model)
