"""A module that goes from float, through training against a plan, to int8."""

import inspect
from dataclasses import dataclass
from typing import Any, Literal, Self, Unpack

import torch
from torch import nn

from quantd._client import Client
from quantd._errors import InvalidInputError
from quantd._export import DynamicAxes
from quantd._export.torch_call import unwrap
from quantd._export.torch_export import as_input, evaluating, export_module
from quantd._options import CompareOptions, Options, options_message
from quantd._plan import Plan
from quantd._report import Report
from quantd._result import AccuracyError
from quantd._submission import check_max_samples
from quantd._support.output import StrPath
from quantd.torch._checks import check_match, check_same_scales, check_trainable
from quantd.torch._compiled import Compiled
from quantd.torch._placement import place
from quantd.torch._simulation import Simulation
from quantd.torch._source import Source
from quantd.torch._stand_in import StandIn
from quantd.torch._trace import Template, trace
from quantd.v1 import options_pb2

# Training moves a good model away from its unrounded self, further than a task's default requirement allows.
_TRAINED_MIN_SQNR = 10


@dataclass(frozen=True)
class _Optimized:
    plan: Plan
    template: Template
    simulation: Simulation
    requirements: dict[str, Any]

    def __deepcopy__(self, memo: object) -> "_Optimized":
        return self


class Wrapper(StandIn):
    """What `wrap` returns."""

    _source: Source
    _options: Options
    _optimized: _Optimized | None = None
    _compiled: Compiled | None = None
    _plan: Plan | None = None
    _report: Report | None = None

    def __init__(self, module: nn.Module, source: Source, options: Options) -> None:
        super().__init__(module)
        vars(self).update(_source=source, _options=options)

    @property
    def stage(self) -> Literal["float", "optimized", "compiled"]:
        """What a call runs: the module, the module with the plan's rounding, or the quantized model."""
        return "compiled" if self._compiled else "optimized" if self._optimized else "float"

    @property
    def plan(self) -> Plan | None:
        """The plan in force. With `state_dict()`, it is all that a checkpoint needs."""
        return self._plan

    @property
    def report(self) -> Report | None:
        """The server's report on the last `optimize()` or `compile()` that succeeded."""
        return self._report

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_exporting() and self.stage != "float":
            raise InvalidInputError("a wrapper is quantized by its compile(), and saved by its export()")
        if self._compiled:
            return self._compiled(*args, **kwargs)
        if self._optimized:
            with self._optimized.simulation.applied_to(self._inner):
                return self._inner(*args, **kwargs)
        return self._inner(*args, **kwargs)

    def optimize(self, *, plan: Plan | StrPath | None = None, **options: Unpack[Options]) -> Self:
        """Has the server calibrate. From then on calls round as its plan says, and gradients pass straight through.

        A missed requirement is no error here, since training may yet meet it: see `report`.

        Args:
            plan: A plan or its file, to take in place of calibrating, as when training resumes.
            options: As for `quantize`, over those given to `wrap`. The preset is "fast" unless you give one.

        Raises:
            PlacementError: A layer cannot be simulated. The wrapper stays as it was.
        """
        settings: dict[str, Any] = {**({"preset": "fast"} if plan is None else {}), **self._options, **options}
        # That preset would smooth a large transformer, and such factors do not hold through training.
        if plan is None and options_message(settings).preset == options_pb2.PRESET_FAST:
            settings.setdefault("smooth", False)
        options_message(settings)
        for name, parameter in self.named_parameters():
            if parameter.is_floating_point() and parameter.dtype != torch.float32:
                raise InvalidInputError(
                    f"{name} is {parameter.dtype}; keep the parameters in float32, and use autocast"
                )
        traced = trace(self._inner, self._source.example(self._inner), self._source.dynamic_axes)
        try:
            result = self._source.quantize(traced.template.filled(self._inner), plan, settings)
            made, report = result.plan, result.report
        except AccuracyError as missed:
            assert missed.plan
            made, report = missed.plan, missed.report
        message = made.to_message()
        check_trainable(message)
        simulation = Simulation(place(message, traced), traced.calls)
        with simulation.applied_to(self._inner, complete=True):
            self._run_example()
        # Without their digests, weights keep the scales that they are trained against.
        for layer in message.layers:
            for grid in layer.weights:
                grid.ClearField("source_sha256")
        message.ClearField("checked")
        self._plan, self._report, self._compiled = Plan.from_message(message), report, None
        requirements = {name: value for name, value in settings.items() if name in CompareOptions.__annotations__}
        self._optimized = _Optimized(self._plan, traced.template, simulation, requirements)
        return self

    def compile(self, *, eval: Any = None, **options: Unpack[Options]) -> Self:  # type: ignore[override]
        """Sends the weights as they are now. From then on calls run the quantized model, in ONNX Runtime.

        Args:
            eval: Samples to check the model on, in place of those given to `wrap`.
            options: After `optimize()`, the requirements. Without it, any option of `quantize`, which this then is.

        Raises:
            AccuracyError: A requirement was missed. As after any error, the wrapper stays as it was.
        """
        module, source, optimized = self._inner, self._source, self._optimized
        call = source.example(module)
        if optimized:
            model = optimized.template.filled(module)
            requirements: dict[str, Any] = {**optimized.requirements, **options}
            if requirements.get("min_sqnr") is None and not requirements.get("require"):
                requirements["min_sqnr"] = _TRAINED_MIN_SQNR
            try:
                result = source.quantize(model, optimized.plan, requirements, eval)
            except AccuracyError as missed:
                missed.add_note(
                    "That is measured against the same weights without rounding, from which training at few bits can "
                    "move away. If your own evaluation of the wrapper is good, give compile() a lower min_sqnr, and "
                    "max_drop with labelled samples."
                )
                raise
            check_same_scales(optimized.plan.to_message(), result.plan.to_message())
        else:
            model = export_module(module, call, source.dynamic_axes)
            result = source.quantize(model, None, {**self._options, **options}, eval)
        floats = self._run_example()
        compiled = Compiled(result, inspect.signature(module.forward), call, floats)
        if optimized:
            with optimized.simulation.applied_to(module):
                simulated = self._run_example()
            results = call.run(compiled, self._example_inputs())  # type: ignore[arg-type]
            check_match(results, simulated, floats, result.report.sqnr_db)
        self._compiled, self._report = compiled, result.report
        self._plan = optimized.plan if optimized else result.plan
        return self

    def export(self, path: StrPath) -> None:
        """Saves what a call runs as an ONNX file: the float model, the plan's simulation, or the compiled model."""
        module, source = self._inner, self._source
        if self._compiled:
            model = self._compiled.model
        elif self._optimized:
            plan = self._optimized.plan
            # Under that preset, the simulated format would stand for the integer one.
            options = {} if plan.to_message().options.preset == options_pb2.PRESET_TVM else {"format": "simulated"}
            model = source.simulated(self._optimized.template.filled(module), plan, options)
        else:
            model = export_module(module, source.example(module), source.dynamic_axes)
        model.save(path)

    def extra_repr(self) -> str:
        return f"{type(self._inner).__name__}, stage={self.stage!r}"

    def _example_inputs(self) -> list[torch.Tensor]:
        state = next(self.parameters(), torch.empty(0))
        tensors = [as_input(tensor, state.device) for tensor in self._source.example(self._inner).inputs.values()]
        return [tensor.to(state.dtype) if tensor.is_floating_point() else tensor for tensor in tensors]

    def _run_example(self) -> Any:
        tensors = self._example_inputs()
        with evaluating(self._inner), torch.no_grad(), torch.autocast(tensors[0].device.type, enabled=False):
            return self._source.example(self._inner).run(self._inner, tensors)


def wrap(
    module: nn.Module,
    calib: Any,
    *,
    eval: Any = None,
    server: str | Client | None = None,
    max_samples: int | None = None,
    dynamic_axes: DynamicAxes | None = None,
    progress: bool = True,
    **options: Unpack[Options],
) -> Wrapper:
    """Returns a module that behaves as `module` does, shares its parameters, and can be optimized and compiled.

    The arguments are those of `quantize`, and `dynamic_axes` that of `export`. Nothing is read or sent yet. Both
    `optimize()` and `compile()` read the samples, so give a list or a DataLoader rather than a generator.
    """
    if not isinstance(module, nn.Module) or isinstance(unwrap(module), Wrapper):
        raise InvalidInputError(
            f"expected a torch.nn.Module that is not yet wrapped, but got a {type(module).__name__}"
        )
    if isinstance(getattr(module, "_orig_mod", module), nn.parallel.DistributedDataParallel):
        raise InvalidInputError(
            "the processes would stop sharing their gradients; wrap the plain module, and put "
            "DistributedDataParallel around the wrapper"
        )
    if calib is None or (isinstance(calib, str) and calib == "random"):
        raise InvalidInputError("calib: the wrapper needs real samples, to export the module with and to check it on")
    options_message(options)
    check_max_samples(max_samples)
    return Wrapper(unwrap(module), Source(calib, eval, server, max_samples, dynamic_axes, progress), options)
