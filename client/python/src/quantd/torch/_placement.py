"""Finds the torch call for each grid of a plan."""

import re

import onnx_ir as ir
import torch
from torch import Tensor

from quantd.torch._constants import expression_of
from quantd.torch._errors import PlacementError
from quantd.torch._grid import Grid
from quantd.torch._roundings import PRODUCTS, Folded, Product, Roundings, Weights, along_axis
from quantd.torch._sites import Site
from quantd.torch._trace import Trace
from quantd.v1 import data_pb2, options_pb2, plan_pb2

_ROUNDING_BIASES = (options_pb2.TARGET_X86, options_pb2.TARGET_X86_VNNI, options_pb2.TARGET_ARM64)

# The server removes these.
_NO_OPS = {"Cast", "Dropout", "Identity"}
# Rounding before one of these is the same as rounding after it.
_MOVES = _NO_OPS | {"Expand", "Flatten", "Pad", "Reshape", "Squeeze", "Transpose", "Unsqueeze"}
# These too keep values on their grid.
_SELECTS = _MOVES | {"DepthToSpace", "Gather", "MaxPool", "Resize", "Slice", "Split"}
_PRODUCT_OPS = {"Conv", "ConvTranspose", "Gemm", "MatMul"}
_FOLDED_OPS = {"Add", "Div", "Mul", "Sub"}

_TYPE_RANGES = {
    data_pb2.DATA_TYPE_UINT8: (0, 255),
    data_pb2.DATA_TYPE_INT8: (-128, 127),
    data_pb2.DATA_TYPE_UINT16: (0, 65535),
    data_pb2.DATA_TYPE_INT16: (-32768, 32767),
}


class _UnplaceableError(Exception):
    pass


def place(plan: plan_pb2.Plan, trace: Trace) -> dict[Site, Roundings]:
    """Raises PlacementError unless every grid of the plan has its place."""
    placer = _Placer(plan, trace)
    for layer in plan.layers:
        try:
            placer.add(layer)
        except _UnplaceableError as error:
            raise PlacementError(layer.name, str(error)) from None
    return placer.roundings


class _Placer:
    def __init__(self, plan: plan_pb2.Plan, trace: Trace) -> None:
        self.roundings: dict[Site, Roundings] = {}
        self._trace = trace
        self._options = plan.options
        self._activations = {grid.name: grid for grid in plan.activations}
        self._rounded_by_maker = {output for layer in plan.layers for output in layer.outputs}
        self._nodes = {node.name: node for node in trace.graph}
        self._values = {value.name: value for node in trace.graph for value in node.outputs}

    def add(self, layer: plan_pb2.LayerPlan) -> None:
        if not (layer.inputs or layer.weights) or self._stays_on_grid(layer):
            return
        if layer.dynamic_range:
            raise _UnplaceableError("it finds its range on every run")
        node = self._nodes.get(layer.name)
        if node is None:
            raise _UnplaceableError("it is no node of the exported module's main graph")
        if layer.weights or layer.op_type in _PRODUCT_OPS:
            self._add_product(layer, node)
        else:
            self._add_operands(layer, node)
        for output in layer.outputs:
            self._add_output(layer, node, output)

    def _stays_on_grid(self, layer: plan_pb2.LayerPlan) -> bool:
        if layer.op_type not in _SELECTS or layer.weights or layer.inputs[0] not in self._rounded_by_maker:
            return False
        grids = [self._activations[name] for name in (*layer.inputs, *layer.outputs)]
        return len({(grid.scales[0], *self._steps(grid)) for grid in grids}) == 1

    def _add_product(self, layer: plan_pb2.LayerPlan, node: ir.Node) -> None:
        name = self._function(node)
        if name not in PRODUCTS or self._trace.origins[node].fx_node.kwargs.keys() & {"alpha", "beta"}:
            raise _UnplaceableError(f"its operands are not the arguments of '{name}'")
        product = PRODUCTS[name]
        operands = [product.left, product.right]
        roundings = self._at(node, layer)
        if layer.weights:
            on_the_left = layer.op_type != "Gather" and _nodes_in(layer)[0][1].startswith("[")
            roundings.weights = self._weights(layer, node, product, operands.pop(0 if on_the_left else 1))
        for position, tensor in zip(operands, layer.inputs, strict=False):
            if tensor not in self._rounded_by_maker:
                roundings.inputs[position] = self._activation_grid(tensor)

    def _add_operands(self, layer: plan_pb2.LayerPlan, node: ir.Node) -> None:
        # For TensorRT, an Add rounds one of its two operands.
        first = int(layer.op_type == "Add" and layer.inputs[0] != _nodes_in(layer)[0][1])
        for operand, tensor in enumerate(layer.inputs, first):
            if tensor in self._rounded_by_maker:
                continue
            value = node.inputs[operand]
            while value and (maker := value.producer()) and self._site(maker) == self._site(node):
                if maker.op_type not in _MOVES:
                    raise _UnplaceableError(f"'{tensor}' exists only inside '{self._function(node)}'")
                value = maker.inputs[0]
            self._at(node, layer).inputs[operand] = self._activation_grid(tensor)

    def _add_output(self, layer: plan_pb2.LayerPlan, node: ir.Node, tensor: str) -> None:
        value = self._values.get(tensor)
        while value and (maker := value.producer()) and maker.op_type in _NO_OPS:
            value = maker.inputs[0]
        maker = value.producer() if value else None
        if maker is None or len(maker.outputs) > 1 or not self._ends_call(maker):
            raise _UnplaceableError(f"'{tensor}' exists only inside '{self._function(maker or node)}'")
        grid = self._activation_grid(tensor)
        if layer.output_channel_factors:
            factors = along_axis(_factors(layer), 1, len(_shape(node.inputs[1])))
            grid = Grid(grid.scale * factors, grid.low, grid.high)
        self._at(maker, layer).outputs.append(grid)

    def _ends_call(self, node: ir.Node) -> bool:
        inner = [reader for reader in node.outputs[0].consumers() if self._site(reader) == self._site(node)]
        return all(reader.op_type in _MOVES and self._ends_call(reader) for reader in inner)

    def _weights(self, layer: plan_pb2.LayerPlan, node: ir.Node, product: Product, position: int) -> Weights:
        (planned,) = layer.weights
        channels = torch.tensor(planned.scales) * _factors(layer)
        scale = channels
        if planned.block_size:
            # The plan has them in the order of the exported matrix, which may be the transpose of the module's.
            shape = _shape(node.inputs[1])
            blocks = channels.reshape((shape[0], -1) if planned.axis == 0 else (-1, shape[1]))
            across = 1 - planned.axis
            scale = blocks.repeat_interleave(planned.block_size, across).narrow(across, 0, shape[across])
            scale = scale if planned.axis == product.channel_axis else scale.T
        elif planned.HasField("axis"):
            rank = len(_shape(node.inputs[1])) if layer.op_type.startswith("Conv") else 2
            scale = along_axis(channels, product.channel_axis, rank)
        rounds_bias = layer.inputs and self._options.target in _ROUNDING_BIASES
        return Weights(
            position,
            Grid(scale, planned.min - planned.zero_point, planned.max - planned.zero_point),
            product.channel_axis,
            node.attributes.get_int("group", 1) if layer.op_type == "ConvTranspose" else 1,
            self._folded(layer, node),
            channels * self._activations[layer.inputs[0]].scales[0] if rounds_bias else None,
        )

    def _folded(self, layer: plan_pb2.LayerPlan, product: ir.Node) -> tuple[Folded, ...]:
        """The exported nodes between a product and the activation or the end of its layer."""
        *earlier, (last_op, last_input) = _nodes_in(layer)
        end = last_input if earlier and last_op != "Add" else layer.signature.rpartition("-> ")[2]
        folded = []
        value = product.outputs[0]
        while value.name != end:
            readers = value.consumers()
            if len(readers) != 1 or readers[0].op_type not in _FOLDED_OPS | _NO_OPS:
                raise _UnplaceableError(f"the server has rewritten what follows '{value.name}'")
            (reader,) = readers
            # An Add in the product's own call is its bias.
            if reader.op_type in _FOLDED_OPS and self._site(reader) != self._site(product):
                folded.append(Folded(reader.op_type, self._constant_operand(reader, value)))
            value = reader.outputs[0]
        return tuple(folded)

    def _constant_operand(self, node: ir.Node, other: ir.Value) -> object:
        call = self._trace.origins[node].fx_node
        if str(call.target).startswith(f"aten.{node.op_type.lower()}.") and not call.kwargs:
            try:
                return expression_of(call.args[1 - node.inputs.index(other)], self._trace.constants)
            except LookupError:
                pass
        raise _UnplaceableError(f"the server folds '{node.name}' into it, whose constant cannot be computed here")

    def _activation_grid(self, tensor: str) -> Grid:
        planned = self._activations[tensor]
        return Grid(torch.tensor(planned.scales[0]), *self._steps(planned))

    def _steps(self, grid: plan_pb2.TensorPlan) -> tuple[int, int]:
        # QuantizeLinear lets a symmetric grid that fills its type reach the one spare value.
        spare = self._options.format == options_pb2.FORMAT_QDQ and (grid.min - 1, grid.max) == _TYPE_RANGES[grid.type]
        return grid.min - spare - grid.zero_point, grid.max - grid.zero_point

    def _site(self, node: ir.Node) -> Site | None:
        origin = self._trace.origins.get(node)
        return origin.site if origin else None

    def _function(self, node: ir.Node) -> str:
        site = self._site(node)
        return site[-1].callee.name if site else node.op_type

    def _at(self, node: ir.Node, layer: plan_pb2.LayerPlan) -> Roundings:
        site = self._site(node)
        if site is None:
            raise _UnplaceableError(f"'{node.name}' comes from no torch call of the module")
        return self.roundings.setdefault(site, Roundings(layer.name))


def _nodes_in(layer: plan_pb2.LayerPlan) -> list[tuple[str, str]]:
    """The operator and the first input of each node of a layer. A constant appears as its shape."""
    return re.findall(r"(\w+)\(([^,;)]*)", layer.signature)


def _factors(layer: plan_pb2.LayerPlan) -> Tensor:
    return torch.tensor(layer.output_channel_factors or [1.0])


def _shape(weights: ir.Value | None) -> tuple[int, ...]:
    if weights is None or weights.shape is None or not weights.shape.is_static():
        raise _UnplaceableError("the export does not give the shape of its weights")
    return weights.shape.numpy()
