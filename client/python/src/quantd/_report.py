"""The accuracy report, as text, JSON and a page."""

from __future__ import annotations

import html
import json
import math
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from google.protobuf.message import Message

from quantd._errors import InvalidInputError
from quantd._support.output import StrPath, write_files
from quantd._support.summary import summary
from quantd.v1 import options_pb2, report_pb2

_LOWER_IS_BETTER = {"top1_drop", "kl", "score_error", "perplexity_ratio", "mel_distance", "duration_error"}
_PLAIN_FIGURES: dict[Literal["sizes", "latency", "accuracy"], tuple[str, str]] = {
    "sizes": ("float_bytes", "quantized_bytes"),
    "latency": ("float_ms", "quantized_ms"),
    "accuracy": ("float_top1", "quantized_top1"),
}


class Report:
    """Prints as quantctl's summary does. It has the fields of the Report message, which is `message`."""

    format_version: int
    model_name: str
    verdict: report_pb2.Verdict
    task: str
    task_reason: str
    metrics: Sequence[report_pb2.MetricReport]
    worst_samples: Sequence[report_pb2.WorstSample]
    continuations: Sequence[report_pb2.Continuation]
    outputs: Sequence[report_pb2.OutputReport]
    accuracy: report_pb2.AccuracyReport
    tolerance: report_pb2.ToleranceReport
    latency: report_pb2.LatencyReport
    sizes: report_pb2.Sizes
    samples: report_pb2.SampleCounts
    layers: Sequence[report_pb2.LayerReport]
    ranges: Sequence[report_pb2.RangeReport]
    refinement: report_pb2.RefinementReport
    stages: Sequence[report_pb2.StageTime]
    warnings: Sequence[str]
    exact_evaluation: str
    cpu_fallbacks: Sequence[report_pb2.CpuFallback]
    runtime: str
    summary: Sequence[report_pb2.SummaryRow]
    options: options_pb2.Options
    environment: report_pb2.Environment

    def __init__(self, message: report_pb2.Report) -> None:
        self.message = message

    if not TYPE_CHECKING:  # Or a type checker would accept any name.

        def __getattr__(self, name: str) -> object:
            if name in report_pb2.Report.DESCRIPTOR.fields_by_name:
                return getattr(self.message, name)
            raise AttributeError(f"a report has no field {name!r}")

    @property
    def sqnr_db(self) -> float:
        """Of the worst output that is not state: the figure that `min_sqnr` is held against."""
        return min((output.sqnr_db for output in self.outputs if not output.is_state), default=math.nan)

    def __repr__(self) -> str:
        return summary(self.message)

    def to_dict(self) -> dict[str, Any]:
        """What `quantctl --report` writes."""
        return _to_dict(self.message)

    def to_metrics(self) -> dict[str, float]:
        """The figures under flat names that MLflow and TensorBoard take.

        A metric that several outputs have is there as "NAME/OUTPUT" for each, and as "NAME" for the worst.
        """
        state = {output.name for output in self.outputs if output.is_state}
        by_name: dict[str, list[report_pb2.MetricReport]] = {}
        for metric in self.metrics:
            if metric.output not in state:
                by_name.setdefault(metric.name, []).append(metric)
        flat = {"passed": float(self.verdict.passed)}
        for name, metrics in by_name.items():
            worst = max if name in _LOWER_IS_BETTER else min
            flat[name] = worst(metric.value for metric in metrics)
            if len({metric.output for metric in metrics}) > 1:
                for metric in metrics:
                    key = name + "/" + re.sub(r"[^A-Za-z0-9_-]", "_", metric.output)[:200]
                    flat[key] = worst(metric.value, flat.get(key, metric.value))
        if self.outputs:  # An older release's report has no metrics.
            flat["sqnr_db"] = self.sqnr_db
        for part, names in _PLAIN_FIGURES.items():
            if self.message.HasField(part):
                flat |= {name: float(getattr(getattr(self, part), name)) for name in names}
        return flat

    def to_html(self) -> str:
        """The page that `quantctl --html` writes."""
        page = resources.files("quantd").joinpath("report_page.html").read_text("utf-8")
        # Without a "<", neither text can end its element. One pass fills the slots, so a name cannot pose as one.
        slots = {"summary": html.escape(repr(self)), "report": json.dumps(self.to_dict()).replace("<", "\\u003c")}
        return re.sub(r"\{\{(summary|report)\}\}", lambda slot: slots[slot[1]], page)

    def save(self, path: StrPath) -> None:
        """Writes JSON or the page, as the name ends in .json or .html."""
        suffix = Path(path).suffix.lower()
        if suffix not in (".json", ".html"):
            raise InvalidInputError(f"{path}: a report's name must end in .json or .html")
        text = self.to_html() if suffix == ".html" else json.dumps(self.to_dict(), indent=1) + "\n"
        write_files({Path(path): [text.encode()]})

    def _repr_html_(self) -> str:
        # The frame keeps the page's script and style apart from the notebook's. The text is for viewers that drop it.
        return (
            f'<pre style="white-space: pre-wrap">{html.escape(repr(self))}</pre>'
            "<details><summary>The full report</summary>"
            '<iframe title="quantd report" sandbox="allow-scripts" style="width: 100%; height: 80vh; border: 0" '
            f'srcdoc="{html.escape(self.to_html())}"></iframe></details>'
        )


def _to_dict(message: Message) -> dict[str, Any]:
    """Protobuf's own conversion would quote 64-bit numbers."""
    return {
        field.name: _to_value(field, getattr(message, field.name))
        for field in message.DESCRIPTOR.fields
        if not field.has_presence or message.HasField(field.name)
    }


def _to_value(field: Any, value: Any) -> Any:
    if isinstance(value, Message):
        return _to_dict(value)
    if not isinstance(value, str | int | float):
        return [_to_value(field, item) for item in value]
    if field.enum_type and isinstance(value, int) and value in field.enum_type.values_by_number:
        return field.enum_type.values_by_number[value].name
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)  # JSON has no such numbers, so protobuf quotes their names.
    return value
