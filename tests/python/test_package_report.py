"""How the package words a report and a job's progress."""

import io
import sys

import pytest
import quantd
from quantd._support import progress
from quantd.v1 import report_pb2

RANDOM = {"evaluation_source": "EVALUATION_SOURCE_RANDOM"}
FITTING = report_pb2.Progress(stage="STAGE_REFINE", step="fit weights", done=9, total=20, seconds_left=130)


def report(**fields):
    return quantd.Report(report_pb2.Report(**fields))


def test_a_report_declares_every_field():
    assert set(quantd.Report.__annotations__) == set(report_pb2.Report.DESCRIPTOR.fields_by_name)


@pytest.mark.parametrize(
    ("verdict", "samples", "heading"),
    [
        ({"passed": True}, {}, "Passed"),
        ({"passed": True}, RANDOM, "Unverified"),
        ({"passed": True, "heading": "Passed"}, RANDOM, "Passed"),
        ({}, RANDOM, "FAILED"),
    ],
)
def test_the_heading_is_the_servers_or_else_follows_from_the_samples(verdict, samples, heading):
    assert repr(report(verdict=verdict, samples=samples)).split() == [heading]


def test_metrics_are_flat_with_the_worst_output_under_the_bare_name():
    metrics = [
        {"name": "kl", "output": "a", "value": 0.25},
        {"name": "kl", "output": "/head/b:0", "value": 0.5},
        {"name": "sqnr_db", "output": "a", "value": 30},
        {"name": "sqnr_db", "output": "a", "part": "0:4 of axis 1", "value": 20},
        {"name": "sqnr_db", "output": "cache", "value": 3},
        {"name": "size_ratio", "value": 0.25},
    ]
    outputs = [{"name": "a", "sqnr_db": 20}, {"name": "cache", "sqnr_db": 3, "is_state": True}]
    flat = report(metrics=metrics, outputs=outputs, sizes={"float_bytes": 8, "quantized_bytes": 2}).to_metrics()
    assert flat == {
        "passed": 0,
        "kl": 0.5,
        "kl/a": 0.25,
        "kl/_head_b_0": 0.5,
        "sqnr_db": 20,
        "size_ratio": 0.25,
        "float_bytes": 8,
        "quantized_bytes": 2,
    }
    assert {type(value) for value in flat.values()} == {float}


def test_state_is_not_the_worst_output():
    assert report(outputs=[{"sqnr_db": 30}, {"sqnr_db": 3, "is_state": True}]).sqnr_db == 30


@pytest.mark.parametrize(
    ("option", "value", "keyword"),
    [
        ("preset", "default", 'preset="default"'),
        ("smooth", "true", "smooth=True"),
        ("smooth", "false", "smooth=False"),
        ("nbit_input", "16", "nbit_input=16"),
        ("max_size", "20%", 'max_size="20%"'),
    ],
)
def test_advice_is_spelled_as_keywords(option, value, keyword):
    suggestion = {"texts": ["Try ", "."], "settings": [{"option": option, "value": value}]}
    assert f"Try {keyword}." in repr(report(verdict={"suggestions": [suggestion]}))


def test_a_log_gets_a_line_only_once_the_work_is_long(capsys, monkeypatch):
    with progress.Progress(visible=True) as shown, progress.Progress() as hidden:
        shown.show_job(FITTING)
        assert capsys.readouterr().err == ""
        monkeypatch.setattr(progress, "LOG_SECONDS", 0)
        shown.show_job(FITTING)
        hidden.show_job(FITTING)
    assert capsys.readouterr().err == "quantd: refine: fit weights, 45%, 2 min left\n"


def test_the_bar_has_the_step_and_the_time_left(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", terminal)
    with progress.Progress(visible=True) as shown:
        shown.show_job(FITTING)
        shown._bar.refresh()
    assert "refine: fit weights:  45%" in terminal.getvalue()
    assert "9/20, 2 min left" in terminal.getvalue()
