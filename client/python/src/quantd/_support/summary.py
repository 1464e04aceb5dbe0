"""The report as text, from the rows and the advice that the server put into it."""

import re

from quantd._support.text import enum_word, printable
from quantd.v1 import report_pb2

_NO_ROWS = "An older release made this report, so they are only in its fields and on its page."


def summary(report: report_pb2.Report) -> str:
    sections = [
        (_heading(report), [report.verdict.summary]),
        ("Try next", advice(report.verdict)),
        *((row.heading, list(row.lines)) for row in report.summary),
        ("Figures", [_NO_ROWS] if report.outputs and not report.summary else []),
        ("Warnings", list(report.warnings)),
    ]
    return "\n".join(
        f"{'' if index else heading:14}{printable(line)}"
        for heading, lines in sections
        for index, line in enumerate(lines)
    )


def advice(verdict: report_pb2.Verdict) -> list[str]:
    """With settings as keywords. Reports of the first release have them only as quantctl's flags."""
    return [_sentence(suggestion) for suggestion in verdict.suggestions] or list(verdict.advice)


def stage_name(stage: int) -> str:
    return enum_word(report_pb2.DESCRIPTOR.enum_types_by_name["Stage"], stage)


def _heading(report: report_pb2.Report) -> str:
    """An older release's report has none of its own."""
    if report.verdict.heading:
        return report.verdict.heading
    if not report.verdict.passed:
        return "FAILED"
    return "Unverified" if report.samples.evaluation_source == report_pb2.EVALUATION_SOURCE_RANDOM else "Passed"


def _sentence(suggestion: report_pb2.Suggestion) -> str:
    keywords = ["", *map(_keyword, suggestion.settings)]
    return "".join(keyword + text for keyword, text in zip(keywords, suggestion.texts, strict=True))


def _keyword(setting: report_pb2.Setting) -> str:
    if not setting.value:
        return f"`{setting.option}`"
    if setting.value in ("true", "false") or re.fullmatch(r"-?\d+(\.\d+)?", setting.value):
        return f"{setting.option}={setting.value.capitalize()}"
    return f'{setting.option}="{setting.value}"'
