"""The accuracy report, as text, JSON and a page."""

from __future__ import annotations

import html
import json
import math
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Any

from google.protobuf.message import Message

from quantd._errors import InvalidInputError
from quantd._support.output import StrPath, write_files
from quantd._support.summary import summary
from quantd.v1 import options_pb2, report_pb2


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
