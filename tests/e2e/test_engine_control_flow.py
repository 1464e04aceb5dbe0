"""If, Loop and Scan, recurrent layers and embeddings."""

import numpy as np
import pytest
from graphs import INT8, WEIGHTS, build, draw, quantize, weights
from onnx import numpy_helper

pytestmark = pytest.mark.usefixtures("server")

ROWS = "float[12,32]"
SQUARE = (32, 32)


def coin(random, _):
    return random.random() < 0.5


def branch(output, condition, then, otherwise):
    """Each body computes the tensor that it names last."""
    ends = [body.rsplit("  ", 1)[-1].split()[0] for body in (then, otherwise)]
    return (
        f"{output} = If<then_branch = yes () => ({ROWS} {ends[0]}) {{ {then} }}, "
        f"else_branch = no () => ({ROWS} {ends[1]}) {{ {otherwise} }}>({condition})"
    )


def loop(step, trips="trips"):
    """`step` computes `next` from `state`, which starts as `a`."""
    signature = f"(int64 i, bool go, {ROWS} state) => (bool more, {ROWS} next)"
    return f'y = Loop<body = step {signature} {{ more = Identity(go)  {step} }}>({trips}, "", a)'


def two_branches(opset=17):
    body = "a = MatMul(x, k)  " + branch("y", "flag", "t = Gemm(a, k, b)", "r = Relu(a)  e = MatMul(r, other)")
    return build(f"({ROWS} x, bool flag) => ({ROWS} y)", body, opset=opset, k=SQUARE, other=SQUARE, b=(32,))


@pytest.mark.parametrize("opset", [11, 17])
def test_branches_that_capture_weights_and_activations(quantctl, opset):
    result = quantize(quantctl, two_branches(opset), flag=coin)
    assert result.precisions("a", "t", "e") == [INT8] * 3
    assert result.products == (3, 0)
    assert result.size_ratio < 0.6


def test_a_branch_never_entered_gets_int8_weights_only(quantctl):
    model = two_branches()
    calibration = draw(model, 16, 1, flag=lambda *_: True)
    result = quantize(quantctl, model, calibration=calibration, flag=lambda *_: False)
    assert result.precisions("t", "e") == [INT8, WEIGHTS]
    assert (result.layer("e")["reason"], result.layer("e")["kernel"]) == ("calibration never reached it", "")
    assert "sqnr_db" not in result.layer("e")
    assert {value.dtype.name for value in result.constants.values() if value.shape == SQUARE} == {"int8"}


def test_a_branch_never_entered_that_reads_a_calibrated_tensor(quantctl):
    model = two_branches()
    result = quantize(quantctl, model, calibration=draw(model, 16, 1, flag=lambda *_: False), flag=lambda *_: True)
    assert result.precisions("t", "e") == [WEIGHTS, INT8]


def test_branches_that_use_the_same_names_for_different_things(quantctl):
    body = branch("y", "flag", "h = Relu(x)  t = MatMul(h, own)", "h = Mul(x, gain)  t = MatMul(h, own)")
    model = build(f"({ROWS} x, bool flag) => ({ROWS} y)", body, gain=200.0)
    for attribute, size in zip(model.graph.node[0].attribute, (1, 0.004), strict=True):
        attribute.g.initializer.append(numpy_helper.from_array(weights(*SQUARE) * size, "own"))
    assert quantize(quantctl, model, flag=coin).products == (2, 0)


@pytest.mark.parametrize("flag", [True, False])
def test_a_constant_condition(quantctl, flag):
    body = branch("y", "flag", "t = MatMul(x, k)", "e = MatMul(x, other)")
    model = build(f"({ROWS} x) => ({ROWS} y)", body, flag=np.bool_(flag), k=SQUARE, other=SQUARE)
    assert quantize(quantctl, model).products == (1, 0)


def test_a_loops_range_covers_every_iteration(quantctl):
    growing = np.linalg.qr(weights(*SQUARE))[0] * 1.5
    body = "a = Tanh(x)  " + loop("next = MatMul(state, k)")
    result = quantize(quantctl, build(f"({ROWS} x) => ({ROWS} y)", body, k=growing, trips=np.int64(4)))
    assert result.products == (1, 0)


def test_a_branch_inside_a_loop_of_varying_length(quantctl):
    inner = branch("next", "flag", "t = MatMul(state, k)", "m = MatMul(a, other)  e = Add(m, state)")
    body = "a = MatMul(x, k)  " + loop(inner)
    model = build(f"({ROWS} x, bool flag, int64 trips) => ({ROWS} y)", body, k=SQUARE, other=SQUARE)
    result = quantize(quantctl, model, flag=coin, trips=lambda random, _: random.integers(0, 4))
    assert result.products == (3, 0)


def test_a_loop_that_stops_itself_and_stacks_its_steps(quantctl):
    body = f"""last, y = Loop<body = step (int64 i, bool go, {ROWS} state) => (bool more, {ROWS} next, {ROWS} m) {{
                   m = MatMul(state, k)  next = Tanh(m)  more = Less(i, two) }}>("", start, x)"""
    model = build(f"({ROWS} x) => (float[3,12,32] y)", body, k=SQUARE, two=np.int64(2), start=np.bool_(True))
    assert quantize(quantctl, model).products == (1, 0)


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ("T,12,32", ""),
        ("12,T,32", "scan_input_axes = [1], scan_output_axes = [1], scan_input_directions = [1],"),
    ],
    ids=["forward", "backward-on-axis-1"],
)
@pytest.mark.parametrize("opset", [9, 17])
def test_scan(quantctl, shape, attributes, opset):
    body = f"""last, y = Scan<{attributes} num_scan_inputs = 1,
                   body = step ({ROWS} state, {ROWS} item) => ({ROWS} next, {ROWS} out) {{
                   a = MatMul(item, k)  c = MatMul(state, back)  s = Add(a, c)  next = Tanh(s)  out = Identity(next)
               }}>(start, x)"""
    constants = {"k": SQUARE, "back": weights(*SQUARE) / 2, "start": np.zeros((12, 32), np.float32)}
    model = build(f"(float[{shape}] x) => (float[{shape}] y, {ROWS} last)", body, opset=opset, **constants)
    assert quantize(quantctl, model).products == (2, 0)


def test_a_node_in_a_branch_can_be_excluded(quantctl):
    result = quantize(quantctl, two_branches(), "--exclude", "t", flag=coin)
    assert result.products == (2, 1)


@pytest.mark.parametrize(("op", "gates"), [("LSTM", 4), ("GRU", 3), ("RNN", 1)])
@pytest.mark.parametrize(("direction", "count"), [("forward", 1), ("bidirectional", 2)])
def test_recurrent_weights_are_stored_in_int8(quantctl, op, gates, direction, count):
    body = f'"", y = {op}<hidden_size = 64, direction = "{direction}">(x, w, r, b)'
    constants = {"w": weights(count, gates * 64, 48) * 8, "r": weights(count, gates * 64, 64) * 4}
    model = build(f"(float[T,N,48] x) => (float[{count},N,64] y)", body, b=(count, gates * 128), **constants)
    result = quantize(quantctl, model, floor=35)
    assert result.layer("y")["precision"] == WEIGHTS
    assert result.size_ratio < 0.36
    # The first axis is time, so each of the 24 batches is one sample.
    assert result.report["samples"]["calibration"] + result.report["samples"]["evaluation"] == 24


def tokens(random, shape):
    return random.integers(-300, 300, shape)


@pytest.mark.parametrize(("kind", "shape"), [("int64", "[N,T]"), ("int32", "[N]"), ("int64", "")])
def test_an_embedding_keeps_rare_rows_of_any_size(quantctl, kind, shape):
    table = weights(300, 64) * np.geomspace(1e-3, 1, 300, dtype=np.float32)[:, None]
    output = f"{shape[1:-1]},64".lstrip(",")
    body = "rows = Gather(table, ids)  y = LpNormalization(rows)"
    result = quantize(quantctl, build(f"({kind}{shape} ids) => (float[{output}] y)", body, table=table), ids=tokens)
    assert result.layer("rows")["precision"] == WEIGHTS
    assert result.sqnr() > 40
    assert result.size_ratio < 0.3


def test_a_small_lookup_table_stays_exact(quantctl):
    model = build("(int64[N] ids) => (float[N,4] y)", "y = Gather(anchors, ids)", anchors=(300, 4))
    assert quantize(quantctl, model, ids=tokens).sqnr() == np.inf


@pytest.mark.parametrize("head", ["back = Transpose(table)  y = MatMul(h, back)", "y = Gemm<transB = 1>(h, table)"])
def test_an_embedding_tied_to_the_head_still_shrinks(quantctl, head):
    body = f"rows = Gather(table, ids)  h = Tanh(rows)  {head}"
    result = quantize(quantctl, build("(int64[T] ids) => (float[T,300] y)", body, table=(300, 128)), ids=tokens)
    assert result.products == (1, 0)
    assert result.size_ratio < 0.55  # Each reader has its own grid, and so its own copy.
