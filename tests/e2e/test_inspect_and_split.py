"""quantctl inspect and split."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from graphs import FLOAT, INT8, build, draw, run, session, small_resnet, weights

pytestmark = pytest.mark.usefixtures("server")


def inspect(quantctl, model, *flags):
    onnx.save(model, "model.onnx")
    quantctl.command("inspect", "model.onnx", "--json", "info.json", *flags)
    return json.loads(Path("info.json").read_text())


def composites(info):
    return [(composite["kind"], " ".join(composite["nodes"])) for composite in info["composites"]]


def test_inspect_counts_what_the_file_holds(quantctl):
    body = """first = Transpose <perm = [0, 3, 1, 2]> (x)  a = Conv(first, w)  r = Clip <min = 0.0, max = 6.0> (a)
              b = Conv(r, v)  last = Transpose <perm = [2, 3, 0, 1]> (b)  map = Sigmoid(last)
              f = Flatten(r)  scores = Softmax(f)  other = Neg(z)"""
    signature = "(float[N,8,8,3] x, int64[?,2] z) => (float[6,6,N,4] map, float[N,144] scores, int64[?,2] other)"
    info = inspect(quantctl, build(signature, body, opset=9, w=(4, 3, 3, 3), v=(4, 4, 1, 1)), "--exclude", "b")
    ports = [(p["name"], p["dtype"], p["shape"]["values"], p["layout"]) for p in info["inputs"] + info["outputs"]]
    assert ports == [
        ("x", "float32", ["N", "8", "8", "3"], "NHWC"),
        ("z", "int64", ["?", "2"], ""),
        ("map", "float32", ["6", "6", "N", "4"], "HWNC"),
        ("scores", "float32", ["N", "144"], "NC"),
        ("other", "int64", ["?", "2"], ""),
    ]
    counts = [(row["op_type"], int(row["count"])) for row in info["operators"]]
    assert counts[:3] == [("Conv", 2), ("Transpose", 2), ("Clip", 1)]
    assert (int(info["total_nodes"]), int(info["parameters"])) == (9 + 2, 108 + 16)
    assert [layer["precision"] for layer in info["layers"] if layer["op_type"] == "Conv"] == [INT8, FLOAT]


def test_inspect_says_which_layers_would_stay_float(quantctl):
    onnx.save(build("(float[N,8] x) => (float[N,8] y)", "y = Gemm(x, w)", w=(8, 8)), "model.onnx")
    assert "y (Gemm): it was excluded" in quantctl.command("inspect", "model.onnx", "--exclude", "y").stdout


def test_inspect_finds_each_composite(quantctl):
    body = """
        c1 = Conv(x, w)  b1 = Add(c1, k)  r1 = Relu(b1)  p1 = MaxPool <kernel_shape = [2, 2], ceil_mode = 1> (r1)
        c2 = ConvTranspose(p1, w)  b2 = Add(c2, k)  s2 = Sigmoid(b2)
        c3 = Conv(s2, w)  r3 = Relu(c3)  p3 = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (r3)
        a4 = Add(p3, p1)  m4 = Mul(a4, k)  b4 = Add(m4, k)
        c5 = Conv(b4, w)  a5 = Add(c5, b4)  r5 = Relu(a5)
        m6 = Mul(r5, fifth)  a6 = Add(m6, half)  h6 = Clip(a6, zero, one)
        m7 = Mul(h6, fifth)  a7 = Add(m7, half)  h7 = Clip(a7, zero, six)
        m8 = Mul(h7, r5)  r8 = Relu(m8)
        p9 = AveragePool <kernel_shape = [2, 2]> (r8)  g9 = GlobalAveragePool(p9)  f = Flatten(g9)
        d = MatMul(f, v)  y = Add(d, bias)"""
    scalars = {"fifth": 0.2, "half": 0.5, "zero": 0.0, "one": 1.0, "six": 6.0}
    constants = {"w": (4, 4, 1, 1), "k": (4, 1, 1), "v": (4, 4), "bias": (4,), **scalars}
    assert composites(inspect(quantctl, build("(float[1,4,8,8] x) => (float[1,4] y)", body, **constants))) == [
        ("conv_add_relu_max_pool2d", "c1 b1 r1 p1"),
        ("conv2d_transpose_add_activate", "c2 b2 s2"),
        ("conv_add_activate", "c3 r3"),
        ("max_pool2d", "p3"),
        ("add_multiply_add", "a4 m4 b4"),
        ("conv_add_activate", "c5"),
        ("add", "a5 r5"),
        ("hard_sigmoid", "m6 a6 h6"),
        ("multiply", "m7"),
        ("add", "a7 h7"),
        ("multiply", "m8 r8"),
        ("avg_pool2d", "p9"),
        ("adaptive_avg_pool2d", "g9"),
        ("dense_add", "d y"),
    ]


def split(quantctl, model, *cuts, expect=0):
    onnx.save(model, "model.onnx")
    flags = [word for cut in cuts for word in ("--after", cut)]
    return quantctl.command("split", "model.onnx", *flags, "-o", "pieces", expect=expect)


def checked_pieces(quantctl, model, *cuts, **makers):
    """The graphs of the pieces, which have computed what the whole does."""
    split(quantctl, model, *cuts)
    paths = [f"pieces/piece-{index}.onnx" for index in range(len(cuts) + 1)]
    for batch in draw(model, 4, 1, **makers):
        values = dict(batch)
        for path in paths:
            onnx.checker.check_model(path, full_check=True)
            piece = session(path, optimize=False)
            feeds = {port.name: values[port.name] for port in piece.get_inputs()}
            values |= {name: value for name, (value,) in run(piece, [feeds]).items()}
        for name, (expected,) in run(session("model.onnx", optimize=False), [batch]).items():
            np.testing.assert_array_equal(values[name], expected)
    return [onnx.load(path).graph for path in paths]


def names(ports):
    return [port.name for port in ports]


def axes(port):
    return [axis.dim_param or axis.dim_value for axis in port.type.tensor_type.shape.dim]


def test_a_skip_crosses_to_the_piece_that_reads_it(quantctl):
    first, second, third = checked_pieces(quantctl, small_resnet(), "nn.conv2d:2", "RELU:1")
    assert (names(first.input), names(first.output)) == (["x"], ["data_n_0", "data_n_1"])
    assert (names(second.input), names(second.output)) == (["data_n_1"], ["data_n_2"])
    assert (names(third.input), names(third.output)) == (["data_n_0", "data_n_2"], ["y"])
    assert axes(third.input[0]) == ["N", 16, 8, 8]
    assert names(second.initializer) == ["b2", "w2"]


def test_constants_are_copied_even_if_nodes_make_them(quantctl):
    body = """shared = Identity(b)  low = Constant <value = float {0}> ()  high = Constant <value = float {6}> ()
              c0 = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w, b)  r0 = Clip(c0, low, high)
              c1 = Conv <group = 32, pads = [1, 1, 1, 1]> (r0, v, shared)  r1 = Clip(c1, low, high)
              c2 = Conv <group = 32> (r1, v, shared)  y = Clip(c2, low, high)"""
    signature = "(float[1,3,224,224] x) => (float[1,32,110,110] y)"
    model = build(signature, body, w=(32, 3, 3, 3), v=(32, 1, 3, 3), b=weights(32))
    first, second = checked_pieces(quantctl, model, "clip:1")
    assert [axes(port) for port in first.output] == [[1, 32, 112, 112]]
    assert list(second.input) == list(first.output)


def test_captures_outputs_and_taken_names(quantctl):
    body = """early = Relu(data_n_0)  hidden = Neg(early)
              y = If(flag) <then_branch = yes () => (float[N,3] p) { p = Add(hidden, data_n_0) },
                            else_branch = no () => (float[N,3] q) { q = Abs(early) }>"""
    model = build("(float[N,3] data_n_0, bool flag) => (float[N,3] early, float[N,3] y)", body)
    first, second = checked_pieces(quantctl, model, "neg:0", flag=lambda random, shape: random.random() < 0.5)
    assert names(first.output) == ["early", "data_n_1", "data_n_2"]
    assert sorted(names(second.input)) == ["data_n_0", "data_n_1", "data_n_2", "flag"]
    assert "0 such operators, and 1 inside If" in split(quantctl, model, "abs:0", expect=2).stderr


@pytest.mark.parametrize(
    "operator",
    [
        "Resize(x, , scales)",
        "MaxPool <kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1> (x)",
    ],
)
def test_a_size_that_onnx_infers_wrongly_is_not_declared(quantctl, operator):
    body = f"a = {operator}  r = Relu(a)  y = Neg(r)"
    model = build("(float[1,1,5,10] x) => (float[?,?,?,?] y)", body, scales=np.float32([1, 1, 1, 2.3]))
    checked_pieces(quantctl, model, "relu:0")


@pytest.mark.parametrize(
    ("cuts", "message"),
    [
        (["relu:3"], "relu:3 matches nothing: the model has 3 such operators"),
        (["clip:0"], "clip:0 matches nothing: the model has 0 such operators"),
        (["gemm:0"], "gemm:0 leaves an empty piece: the model has 1 such operator"),
        (["conv:1", "Conv:1"], "is given twice"),
    ],
)
def test_a_cut_that_cuts_nothing_is_refused(quantctl, cuts, message):
    assert message in split(quantctl, small_resnet(), *cuts, expect=2).stderr
    assert not list(Path().glob("pieces/*"))
