"""What the release stored still opens, whole."""

import json
import shutil
import tarfile
from pathlib import Path

import onnx
from harness import BIN, sqnr_db
from released import RELEASED, as_released, is_equivalent, outputs
from service import CANCELLED, COMPLETED, FAILED, Code

JOBS = json.loads((RELEASED / "jobs.json").read_text())
FOR_EVER = "1000000h"  # The fixtures' jobs grow older by the day.


def test_the_data_folder_gives_its_results_and_runs_its_unfinished_jobs(folder_site, quantctl):
    with tarfile.open(RELEASED / ("temporal.tar.xz" if folder_site.temporal else "sqlite.tar.xz")) as archive:
        archive.extractall(folder_site.folder, filter="data")
    node = folder_site.start("--retention", FOR_EVER, "--gc-interval", "1s", program=BIN / "quantd")
    quantctl.server = node.address
    jobs = {name: node.api.wait(job_id) for name, job_id in JOBS.items()}
    assert {name: (job.state, job.attempts, job.verdict.passed) for name, job in jobs.items()} == {
        "completed": (COMPLETED, 1, True),
        "missed": (COMPLETED, 1, False),
        "failed": (FAILED, 1, False),
        "cancelled": (CANCELLED, 0, False),
        "running": (COMPLETED, 2, True),
        "queued": (COMPLETED, 1, True),
        "queued-with-plan": (COMPLETED, 1, True),
    }
    assert jobs["failed"].error.code == Code.INVALID_ARGUMENT.value[0]
    assert [job.request_id for job in node.api.ListJobs().jobs] == list(reversed(JOBS))
    assert node.api.missing(b"unfinished") == 2

    files = ["-o", "int8.onnx", "--report", "report.json", "--save-plan", "plan.json"]
    quantctl.command("jobs", "fetch", JOBS["completed"], *files)
    for name in ("int8.onnx", "plan.json", "plan.json.weights"):
        assert Path(name).read_bytes() == (RELEASED / name).read_bytes(), name
    now, then = (json.loads((folder / "report.json").read_text()) for folder in (Path(), RELEASED))
    assert {"Outputs", "Layers"} <= {row["heading"] for row in now["summary"]}
    assert as_released(now, then)["layers"] == then["layers"]
    assert as_released(now, then) | {"stages": []} == then | {"stages": []}  # Each queue's run had its own times.

    for name in ("running", "queued", "queued-with-plan"):
        quantctl.command("jobs", "fetch", JOBS[name], "-o", f"{name}.onnx")
        assert sqnr_db(outputs(RELEASED / "model.onnx"), outputs(f"{name}.onnx")) > 15
    assert is_equivalent("queued-with-plan.onnx")
    assert node.metric("quantd_damaged_blobs_total") == node.metric("quantd_damaged_records_total") == 0


def test_the_plan_gives_an_equivalent_model(quantctl):
    plan = json.loads((RELEASED / "plan.json").read_text())
    kinds = {(layer["op_type"], layer["precision"].removeprefix("PRECISION_")) for layer in plan["layers"]}
    assert kinds >= {("Conv", "INTEGER"), ("Gemm", "INTEGER"), ("Gemm", "WEIGHTS_ONLY"), ("MatMul", "WEIGHTS_ONLY")}
    shutil.copy(RELEASED / "model.onnx", ".")
    quantctl.run(None, "--plan", RELEASED / "plan.json")
    assert is_equivalent("int8.onnx")
    packed = [node for node in onnx.load("int8.onnx").graph.node if node.op_type == "MatMulNBits"]
    levels = {node.name: onnx.helper.get_node_attr_value(node, "accuracy_level") for node in packed}
    assert levels == {"MatMul_p": 4, "Gemm_y": 1}  # As ONNX Runtime ran the release's model.

    del plan["refined_weights_sha256"]
    Path("unrefined.json").write_text(json.dumps(plan))
    quantctl.run(None, "--plan", "unrefined.json")
    assert not is_equivalent("int8.onnx")
