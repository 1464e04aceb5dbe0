"""What a job that passed gives back."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from quantd._errors import InvalidInputError, QuantdError
from quantd._export.dispatch import ModelLike, to_one_model
from quantd._folder import Folder
from quantd._model import Model, model_files
from quantd._plan import Plan
from quantd._report import Report
from quantd._runtimes import Run
from quantd._support.output import StrPath, write_files
from quantd._support.progress import Progress
from quantd._support.summary import advice
from quantd._verify import Origin, verify

_PART_NAMES = ("quantize_inputs", "quantized_main", "dequantize_outputs")


@dataclass(frozen=True, repr=False, eq=False)
class Result:
    """A model that met every requirement. All of it is downloaded, so it outlasts the server."""

    model: Model
    """A Folder, if the job was given one."""
    report: Report
    plan: Plan
    parts: Mapping[str, Model]
    """With `partition_conversions`: quantize_inputs, quantized_main and dequantize_outputs."""
    stages: Mapping[str, Model]
    """With `dump_stages`: the graph after each stage, named "1-import" and so on."""
    job_id: str
    _origin: Origin | None = None

    @property
    def metrics(self) -> dict[str, float]:
        """The report's figures as a flat dict, such as for `mlflow.log_metrics`."""
        return self.report.to_metrics()

    def save(self, path: StrPath) -> None:
        """Writes the model, with its side file and its parts beside it if it has any. Or writes the folder."""
        if isinstance(self.model, Folder):
            self.model.save(path)
            return
        part_paths = {name: Path(f"{str(Path(path)).removesuffix('.onnx')}.{name}.onnx") for name in _PART_NAMES}
        files: dict[Path, Iterable[bytes]] = {}
        for name in part_paths.keys() & self.parts.keys():
            files |= model_files(self.parts[name], part_paths[name])
        write_files(files | model_files(self.model, Path(path)), stale=part_paths.values())

    def verify(
        self, runtime: str | Run | None = None, *, eval: Any = None, reference: ModelLike | None = None
    ) -> Report:
        """Runs the model where it will be deployed, and has the server judge its outputs by the job's requirements.

        Args:
            runtime: "openvino" or "qnn", which must be installed. By default, the job's target. For any other, a
                function from a dict of inputs to the outputs, as a dict or in the model's order.
            eval: Samples. By default, those that the job was checked on.
            reference: The float model, if another process sent the job.

        Raises:
            AccuracyError: A requirement is missed there.
        """
        if self._origin is None:
            raise InvalidInputError("verify takes the result of one model, not of a folder")
        original = None if reference is None else to_one_model(reference, None, Progress())
        report = verify(self.model, self.report, self._origin, runtime, eval, original)
        if not report.verdict.passed:
            raise AccuracyError(report)
        return report

    def __repr__(self) -> str:
        return repr(self.report)

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


class AccuracyError(QuantdError):
    """A requirement was missed, so there is no model. The report says why, and the plan can be mended."""

    def __init__(self, report: Report, plan: Plan | None = None) -> None:
        super().__init__(report, plan)
        self.report = report
        self.plan = plan

    def __str__(self) -> str:
        return "\n".join([self.report.verdict.summary, *advice(self.report.verdict)])
