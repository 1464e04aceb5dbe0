"""The package sends again what the server has lost."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest
import quantd
from harness import BIN, classifier, normal, wait_until
from service import Site, blob_path, damage, digest


@pytest.fixture
def site(tmp_path):
    onnx.save(classifier(), "model.onnx")
    with Site(tmp_path) as site:
        yield site


def test_damaged_inputs_results_and_uploads_are_mended(site):
    node = site.start(program=BIN / "quantd")

    def quantize():
        quantd.quantize("model.onnx", normal(16, 3, 8, 8), server=node.address).model.save("int8.onnx")
        return Path("int8.onnx").read_bytes()

    source, result = Path("model.onnx").read_bytes(), quantize()
    for content in (source, result):
        damage(node.data, content)
    assert (quantize(), node.metric("quantd_damaged_blobs_total")) == (result, 2)

    blob_path(node.data, digest(source)["sha256"]).unlink()
    node.api.start_upload([{"digest": digest(source), "data": b"not its start"}]).result()
    assert quantize() == result


def test_a_job_whose_input_goes_bad_in_the_queue_is_submitted_again(site):
    node = site.start()
    source, plan = Path("model.onnx").read_bytes(), quantd.Plan("{}")  # The scripted engine gives both back.
    node.api.worker_of(node.api.submit(site.held))
    with ThreadPoolExecutor() as threads:
        call = threads.submit(quantd.quantize, "model.onnx", plan=plan, server=node.address)
        try:
            wait_until(lambda: call.done() or node.metric("quantd_queue_depth") == 1)
            damage(node.data, source)
        finally:
            site.release.touch()
        call.result().model.save("int8.onnx")
    assert Path("int8.onnx").read_bytes() == source
    assert node.metric('quantd_jobs_total{outcome="failed"}') == 1
