"""Runs a quantized model in ONNX Runtime, called as the module is and answering as it does."""

import copy
import inspect
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnxruntime
import torch
from torch import Tensor

from quantd._data.arrays import to_numpy
from quantd._errors import InvalidInputError
from quantd._export.torch_call import Call, flatten_outputs, output_leaves
from quantd._export.torch_check import cpu_session
from quantd._result import Result
from quantd._support.text import name_list
from quantd.v1 import options_pb2


class Compiled:
    def __init__(self, result: Result, signature: inspect.Signature, call: Call, example_outputs: Any) -> None:
        self.model = result.model
        self._signature = signature
        self._call = call
        self._example_outputs = example_outputs
        # An object such as a cache is no output of the model, and would answer every call with the example's values.
        leaves = output_leaves(example_outputs).values()
        self._left_out = {id(leaf): None for leaf in leaves if not isinstance(leaf, Tensor | str | int | float)}
        settings = onnxruntime.SessionOptions()
        if any(layer.float8 for layer in result.report.layers):
            settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        elif result.report.options.target != options_pb2.TARGET_X86 or result.report.exact_evaluation:
            # This CPU's integer kernels may saturate on such a model, so Q and DQ run as they are written.
            settings.add_session_config_entry("session.disable_quant_qdq", "1")
        with tempfile.TemporaryDirectory(prefix="quantd-") as folder:
            self.model.save(path := Path(folder, "model.onnx"))
            self._session = cpu_session(path, settings)

    def __deepcopy__(self, memo: object) -> "Compiled":
        return self

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        given = self._inputs(args, kwargs)
        ports = self._session.get_inputs()
        if missing := [port.name for port in ports if given.get(port.name) is None]:
            raise InvalidInputError(f"the compiled model needs {name_list(missing)}, as its samples had")
        tensors = {port.name: torch.as_tensor(given[port.name]) for port in ports}
        feeds = {name: to_numpy(each.float() if each.is_floating_point() else each) for name, each in tensors.items()}
        device = next(iter(tensors.values())).device
        try:
            results = [torch.from_numpy(array).to(device) for array in self._session.run(None, feeds)]
        except Exception as error:  # ONNX Runtime's errors have no base of their own.
            raise InvalidInputError(f"the compiled model does not run on these inputs: {error}") from error
        # A copy in which each tensor counts as copied already keeps every container's own type.
        examples = flatten_outputs(self._example_outputs).values()
        return copy.deepcopy(self._example_outputs, self._left_out | dict(zip(map(id, examples), results, strict=True)))

    def _inputs(self, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in bound.arguments.items():
            kind = self._signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                arguments |= {f"{name}[{index}]": member for index, member in enumerate(value)}
            else:
                arguments |= value if kind is inspect.Parameter.VAR_KEYWORD else {name: value}
        names = self._call.inputs
        if self._call.style == "keywords":
            inputs = {name: arguments.pop(name, None) for name in names}
        elif self._call.style == "positions":
            inputs = {name: arguments.pop(key) for name, key in zip(names, list(arguments), strict=False)}
        else:
            packed = arguments.pop(next(iter(arguments)))
            inputs = dict(packed if self._call.style == "one dict" else zip(names, packed, strict=True))
        for name, value in arguments.items():
            self._check_as_exported(name, value)
        return inputs

    def _check_as_exported(self, name: str, value: Any) -> None:
        parameter = self._signature.parameters.get(name)
        default = parameter.default if parameter else None
        exported = self._call.constants.get(name, default)
        is_unset = value is None and default is None
        if value is not exported and not is_unset and (isinstance(value, Tensor) or value != exported):
            raise InvalidInputError(
                f"the compiled model takes {name_list(self._call.inputs)}, and was made with {name}={exported!r}"
            )
