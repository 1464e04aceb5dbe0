"""The samples and the server that a wrapper was given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NoReturn

from torch import nn

from quantd._client import Client, quantize
from quantd._data.samples import Samples
from quantd._export import DynamicAxes
from quantd._export.torch_call import Call, bind
from quantd._model import Model
from quantd._plan import Plan
from quantd._result import Result
from quantd._support.output import StrPath


@dataclass
class Source:
    calib: Any
    eval: Any
    server: str | Client | None
    max_samples: int | None
    dynamic_axes: DynamicAxes | None
    progress: bool
    _example: Call | None = field(default=None, init=False)
    # The pass over `calib` that gave the example. The first job goes on with it, so that a generator loses nothing.
    _begun: Samples | None = field(default=None, init=False)

    def __deepcopy__(self, memo: object) -> "Source":
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a wrapper cannot be pickled; save its state_dict() and its plan.json")

    def example(self, module: nn.Module) -> Call:
        if self._example is None:
            self._begun = Samples(self.calib)
            self._example = bind(module, self._begun.first_batch())
        return self._example

    def quantize(
        self, model: Model, plan: Plan | StrPath | None, options: Mapping[str, Any], evaluation: Any = None
    ) -> Result:
        evaluation = self.eval if evaluation is None else evaluation
        calib = None
        if plan is None or evaluation is None:
            calib, self._begun = self._begun or Samples(self.calib), None
        return quantize(
            model,
            calib,
            eval=evaluation,
            server=self.server,
            plan=plan,
            max_samples=self.max_samples,
            progress=self.progress,
            **options,
        )

    def simulated(self, model: Model, plan: Plan, options: Mapping[str, Any]) -> Model:
        """The model with the plan's rounding, however far that takes it from float."""
        return quantize(model, server=self.server, plan=plan, progress=self.progress, min_sqnr="off", **options).model
