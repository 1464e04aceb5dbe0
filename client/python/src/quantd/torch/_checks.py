"""Refuses plans that a module cannot be trained against, and compiled models that are not what it was trained as."""

import math
from typing import Any

from torch import Tensor

from quantd._errors import ExportError, InvalidInputError
from quantd._export.torch_call import flatten_outputs
from quantd.v1 import data_pb2, options_pb2, plan_pb2

# Two runs of one plan differ where a value falls on the other side of a tie, and in a deep network such flips spread.
# At worst their noises are independent, which costs 3 dB. The rest is for measuring on one batch.
_MATCH_MARGIN_DB = 6
_CLOSE_ENOUGH_DB = 40


def check_trainable(plan: plan_pb2.Plan) -> None:
    if plan.rescalings or plan.refined_weights_sha256:
        raise InvalidInputError(
            "the plan has rescaled channels or refined weights, which hold only for the weights that they were made "
            'for; use preset="fast", without equalize, smooth, adaptive_rounding and bias_correction'
        )
    if plan.options.format == options_pb2.FORMAT_INTEGER:
        raise InvalidInputError('the fixed-point arithmetic of format="integer" is not simulated; use "qdq"')
    has_float8 = any(grid.type == data_pb2.DATA_TYPE_FLOAT8E4M3FN for grid in plan.activations)
    if has_float8 or plan.options.target == options_pb2.TARGET_QNN or any(layer.float16 for layer in plan.layers):
        raise InvalidInputError('float16, float8 and target="qnn" are not simulated; train first, then use quantize')


def check_same_scales(trained: plan_pb2.Plan, applied: plan_pb2.Plan) -> None:
    for before, after in zip(trained.layers, applied.layers, strict=True):
        if [grid.scales for grid in before.weights] != [grid.scales for grid in after.weights]:
            raise InvalidInputError(
                f"the bias of layer {before.name!r} has outgrown its integers, so its weights need other scales than "
                "they were trained against; take those with optimize(plan=wrapper.plan), and evaluate or train again"
            )


def check_match(compiled: Any, simulated: Any, floats: Any, reported_db: float) -> None:
    """Each is what one form of the module gave for the same batch."""
    results, exact = flatten_outputs(compiled), flatten_outputs(floats)
    for name, expected in flatten_outputs(simulated).items():
        # Shapes that depend on the data, and decisions, can differ for a flipped tie.
        if not expected.is_floating_point() or not expected.shape == results[name].shape == exact[name].shape:
            continue
        needed = min(_sqnr(exact[name], expected), reported_db, _CLOSE_ENOUGH_DB) - _MATCH_MARGIN_DB
        reached = _sqnr(expected, results[name])
        if not reached >= needed:
            raise ExportError(
                f"the compiled model does not compute what the module does: on the first batch its output {name!r} "
                f"has an SQNR of {reached:.1f} dB against it, and should have {needed:.1f}. If the module has changed "
                "in more than its parameters and buffers, export it again with optimize(plan=wrapper.plan)"
            )


def _sqnr(reference: Tensor, other: Tensor) -> float:
    counted = ~reference.isinf()
    signal, other = reference[counted].double(), other[counted].double()
    noise = (signal - other).square().sum()
    return math.inf if noise == 0 else 10 * float((signal.square().sum() / noise).log10())
