"""The package opens the files that the release wrote."""

import json

import quantd
from google.protobuf import json_format
from quantd.v1 import report_pb2
from released import RELEASED, as_released, is_equivalent


def test_the_report_parses_strictly_and_loses_nothing():
    then = json.loads((RELEASED / "report.json").read_text())
    report = quantd.Report(json_format.ParseDict(then, report_pb2.Report()))
    assert as_released(report.to_dict(), then) == then
    assert f"{report.sqnr_db:.1f} dB" in repr(report)
    assert "An older release" in repr(report)


def test_the_plan_parses_strictly_and_gives_an_equivalent_model(server):
    plan = quantd.Plan.load(RELEASED / "plan.json")
    rewritten = quantd.Plan.from_message(plan.to_message(), plan.weights)
    quantd.quantize(RELEASED / "model.onnx", plan=rewritten, server=server).model.save("int8.onnx")
    assert is_equivalent("int8.onnx")
