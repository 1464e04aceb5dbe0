"""Models and data that must be refused, their near misses, and what keeps a job's cost bounded."""

import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import build, draw, quantize, refusal, save_batches
from harness import children, normal, running_server, unsanitized
from onnx import TensorProto, helper

pytestmark = pytest.mark.usefixtures("server")

ROWS = "(float[4,32] x) => (float[4,32] y)"
SQUARE = (32, 32)


def dense():
    return build(ROWS, "a = MatMul(x, k)  y = Relu(a)", k=SQUARE)


def calling(*bodies):
    """A model that calls the function F0, where Fi computes `o` from `v` by the i-th body."""
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    functions = " ".join(f"{header} F{i}(v) => (o) {{ {body} }}" for i, body in enumerate(bodies))
    return build(ROWS, "a = MatMul(x, k)  y = local.F0(a)", domains={"local": 1}, functions=functions, k=SQUARE)


def doubling(levels):
    return calling(*(f"h = local.F{i + 1}(v)  o = local.F{i + 1}(h)" for i in range(levels)), "o = Neg(v)")


def test_the_node_limit_counts_what_functions_expand_to(quantctl):
    assert "more nodes than the limit of 1000000" in refusal(quantctl, doubling(22))
    assert quantize(quantctl, doubling(5)).products == (1, 0)


@pytest.mark.parametrize("bodies", [["o = local.F0(v)"], ["o = local.F1(v)", "o = local.F0(v)"]], ids=["own", "mutual"])
def test_recursion_is_refused(quantctl, bodies):
    assert "calls itself" in refusal(quantctl, calling(*bodies))


def nested(depth):
    body = "t0 = MatMul(x, k)"
    for i in range(depth):
        body = f"""t{i + 1} = If<then_branch = yes () => (float[4,32] t{i}) {{ {body} }},
                                 else_branch = no () => (float[4,32] e{i}) {{ e{i} = Neg(x) }}>(flag)"""
    return build(f"(float[4,32] x, bool flag) => (float[4,32] t{depth})", body, k=SQUARE)


def test_the_nesting_limit(quantctl):
    assert "nest deeper than the limit of 12" in refusal(quantctl, nested(13))
    assert quantize(quantctl, nested(12), flag=lambda *_: True).products == (1, 0)


@pytest.mark.parametrize("dims", [[1 << 20, 1 << 20], [1 << 40, 1 << 40], [-32, -32], [32, 33]], ids=str)
def test_a_weight_that_claims_another_size(quantctl, dims):
    model = dense()
    model.graph.initializer[0].dims[:] = dims
    assert "'k'" in refusal(quantctl, model)


def test_a_sparse_weight_is_measured_before_it_is_expanded(quantctl):
    def with_sparse(dims):
        model = build(ROWS, "y = MatMul(x, k)")
        values = helper.make_tensor("k", TensorProto.FLOAT, [32], np.linspace(1, 2, 32))
        places = helper.make_tensor("", TensorProto.INT64, [32], np.arange(32) * 33)
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, places, dims))
        return model

    assert "limit" in refusal(quantctl, with_sparse([1 << 20, 1 << 20]))
    assert quantize(quantctl, with_sparse(SQUARE)).products == (1, 0)


def test_a_computed_constant_over_the_tensor_limit(quantctl):
    body = "huge = ConstantOfShape(size)  total = ReduceSum(huge)  a = MatMul(x, k)  y = Add(a, total)"
    message = refusal(quantctl, build(ROWS, body, k=SQUARE, size=np.int64([1 << 24, 1 << 24])))
    assert "'huge'" in message
    assert "limit of 16 GiB" in message


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("a = Add(x, y)  y = MatMul(a, k)", "cycle"),
        ("y = MatMul(x, k)  y = Relu(x)", "'y'.*defined already"),
        ("a = MatMul(x, k)", "'y'"),
        ("y = MatMul(x)", "MatMul"),
        ("y = MatMul(x, short)", "MatMul"),
        ("i = Cast<to = 7>(x)  y = MatMul(i, k)", "MatMul"),
    ],
    ids=["cycle", "two-writers", "no-writer", "missing-operand", "wrong-shape", "wrong-type"],
)
def test_a_malformed_graph(quantctl, body, words):
    assert re.search(f"model.onnx.*{words}", refusal(quantctl, build(ROWS, body, k=SQUARE, short=(31, 32))))


def test_an_opset_from_the_future(quantctl):
    model = dense()
    model.opset_import[0].version = 99
    assert "opset 99" in refusal(quantctl, model)


def test_truncated_external_data(quantctl):
    batches = draw(dense(), 8, 1)
    onnx.save(dense(), "model.onnx", save_as_external_data=True, location="weights.bin")
    Path("weights.bin").write_bytes(Path("weights.bin").read_bytes()[:-1])
    assert "weights.bin" in quantctl.error(save_batches("calibration", batches))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (np.inf, "infinity")])
def test_a_bad_value_in_the_evaluation_data(quantctl, value, word):
    batches = draw(dense(), 4, 2)
    batches[2]["x"][3, 31] = value
    message = refusal(quantctl, dense(), "--eval", save_batches("unseen", batches))
    assert all(part in message for part in ("002.npz", "'x'", word))


def test_some_samples_may_be_all_zero(quantctl):
    batches = draw(dense(), 16, 1) + draw(dense(), 3, 1, x=lambda _, shape: np.zeros(shape))
    assert quantize(quantctl, dense(), calibration=batches).products == (1, 0)


def test_a_sample_that_the_model_cannot_run_is_named(quantctl):
    model = build("(int64[1,6] ids) => (float[1,6,64] y)", "y = Gather(table, ids)", table=(100, 64))
    batches = draw(model, 16, 1, ids=lambda random, shape: random.integers(0, 100, shape))
    batches[9]["ids"][0, 2] = 100
    assert "009.npz" in refusal(quantctl, model, calibration=batches)


def test_a_sample_too_small_for_a_kernel_is_named(quantctl):
    model = build("(float[1,8,H,W] x) => (float[1,8,?,?] y)", "y = Conv(x, k)", k=(8, 8, 5, 5))
    assert "008.npz" in refusal(quantctl, model, calibration=[*draw(model, 8, 1), {"x": normal(1, 8, 2, 2)}])


def test_a_chain_of_50000_nodes(quantctl):
    model = build("(float[4,32] x) => (float[4,32] t50000)", "t0 = MatMul(x, k)", k=SQUARE)
    model.graph.node.extend(helper.make_node("Identity", [f"t{i}"], [f"t{i + 1}"]) for i in range(50000))
    onnx.save(model, "model.onnx")
    quantctl.run(save_batches("calibration", draw(model, 8, 1)))
    assert len(onnx.load("int8.onnx").graph.node) < 10


@unsanitized
def test_the_workers_memory_is_flat_at_ten_times_the_samples(quantctl, tmp_path):
    # Keeping one activation of each sample would add 40 MiB. Larger ones make the peak depend on thread timing.
    body = "t0 = Expand(x, size)  " + "  ".join(f"t{i + 1} = Conv(t{i}, k)" for i in range(3))
    body += "  y = GlobalAveragePool(t3)"
    signature = "(float[1,16,1,1] x) => (float[1,16,1,1] y)"
    onnx.save(build(signature, body, size=np.int64([1, 16, 48, 48]), k=(16, 16, 1, 1)), "model.onnx")
    peaks = []
    for count in (32, 320):
        np.save("x.npy", normal(count, 16, 1, 1))
        with running_server(tmp_path / str(count)) as server:
            quantctl.server = server.address
            quantctl.run("x.npy")
            statuses = [Path(f"/proc/{pid}/status").read_text() for pid in children(server.process.pid)]
            peaks.append(max(int(re.search(r"VmHWM:\s*(\d+)", status)[1]) for status in statuses))
    assert peaks[1] < 1.1 * peaks[0]
