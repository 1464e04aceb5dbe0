"""Models as exporters, optimizers and training leave them, whose weights must still be found."""

import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from graphs import FLOAT, INT8, PREQUANTIZED, WEIGHTS, build, quantize, read_plan, refusal, weights
from harness import normal

pytestmark = pytest.mark.usefixtures("server")

RUNTIME = {"com.microsoft": 1}
IMAGES = "(float[N,16,8,8] x) => (float[N,16,8,8] y)"
TOKENS = "(float[N,T,64] x) => (float[N,T,64] y)"
POINTWISE, SQUARE = (16, 16, 1, 1), (64, 64)
WORDS = 2000


def words(random, shape):
    return random.integers(0, WORDS, shape)


def einsum(equation, data, result, w):
    operands = "w, x" if equation.startswith("kd,") else "x, w"
    return build(f"(float[{data}] x) => (float[{result}] y)", f'y = Einsum<equation = "{equation}">({operands})', w=w)


@pytest.mark.parametrize(
    "case",
    [
        ("bsd,dk->bsk", "N,T,32", "N,T,24", (32, 24)),
        ("bsd,dhk->bshk", "N,T,32", "N,T,4,8", (32, 4, 8)),
        ("bshk,hkd->bsd", "N,T,4,8", "N,T,32", (4, 8, 32)),
        ("bhsk,dkh->bds", "N,4,T,8", "N,32,T", (32, 8, 4)),
        ("kd,bsd->bsk", "N,T,32", "N,T,24", (24, 32)),
        ("... d, d h k -> ... h k", "N,T,32", "N,T,4,8", (32, 4, 8)),
        ("...d,dk", "N,32", "N,24", (32, 24)),
        ("bshd,hdk->bshk", "N,T,4,16", "N,T,4,8", (4, 16, 8)),
    ],
    ids=lambda case: case[0],
)
def test_an_einsum_with_weights_is_an_integer_product(quantctl, case):
    result = quantize(quantctl, einsum(*case), "--preset", "fast")
    assert result.precisions("y") == [INT8]
    assert result.products == (1, 0)


@pytest.mark.parametrize(
    "case",
    [
        ("bdd,dk->bk", "N,16,16", "N,8", (16, 8)),
        ("bsd,dk->bk", "N,T,16", "N,8", (16, 8)),
        ("bsd,d->bsd", "N,T,16", "N,T,16", (16,)),
        ("bsd,dk->bsk", "N,T,1", "N,T,8", (16, 8)),
    ],
    ids=["diagonal", "lone sum", "gain", "broadcast"],
)
def test_an_einsum_that_is_no_matrix_product_stays(quantctl, case):
    assert quantize(quantctl, einsum(*case), floor=90).ops["Einsum"] == 1


def test_weights_out_of_reach_are_named(quantctl):
    def warnings(equation):
        model = build(
            "(float[N,T,128] x) => (float[?,?] y)",
            f'e = Einsum<equation = "{equation}">(x, w)  y = Flatten(e)',
            w=(128, 128),
        )
        return " ".join(quantize(quantctl, model).report.get("warnings", []))

    assert "100% of the weights stay float, since operators such as Einsum" in warnings("bsd,dk->bk")
    assert "stay float" not in warnings("bsd,dk->bsk")


@pytest.mark.parametrize(
    "fused",
    [
        '<activation = "Relu">(x, w, b)',
        '<activation = "Clip", activation_params = [0.0, 1.5]>(x, w)',
        '<activation = "HardSigmoid", activation_params = [0.3, 0.4]>(x, w, b)',
        '<activation = "LeakyRelu", activation_params = [0.3]>(x, w, b, x)',
    ],
    ids=["relu", "clip", "hard sigmoid", "addend"],
)
def test_a_fused_convolution(quantctl, fused):
    model = build(IMAGES, f"y = com.microsoft.FusedConv{fused}", domains=RUNTIME, w=POINTWISE, b=(16,))
    assert quantize(quantctl, model).products == (1, 0)


@pytest.mark.parametrize(
    ("fused", "products"),
    [
        ('FusedGemm<activation = "LeakyRelu", activation_alpha = 0.3, transB = 1, alpha = 2.0>(x, w, b)', (1, 0)),
        ("FusedMatMul<transB = 1, alpha = 0.25>(x, w)", (1, 0)),
        ("FusedMatMul<alpha = 0.25, transA = 1>(t, w)", (1, 0)),
    ],
    ids=["gemm", "transposed weights", "transposed input"],
)
def test_a_fused_matrix_product(quantctl, fused, products):
    body = f"t = Transpose(x)  y = com.microsoft.{fused}"
    model = build("(float[N,64] x) => (float[N,64] y)", body, domains=RUNTIME, w=SQUARE, b=(64,))
    assert quantize(quantctl, model).products == products


def test_a_product_with_transposed_batches_stays_fused(quantctl):
    body = "y = com.microsoft.FusedMatMul<transBatchA = 1>(x, w)"
    model = build("(float[3,4,16] x) => (float[4,3,8] y)", body, domains=RUNTIME, w=(4, 16, 8))
    assert quantize(quantctl, model, floor=90).ops["FusedMatMul"] == 1


def test_what_the_runtimes_own_optimizer_saves(quantctl):
    body = """a = Conv(x, w, b)  r = Relu(a)  c = Conv(r, v)  s = Tanh(c)  f = Flatten(s)
              g = Gemm<transB = 1>(f, u)  h = Relu(g)  m = MatMul(h, k)  y = Mul(m, half)"""
    shapes = {"w": POINTWISE, "b": (16,), "v": POINTWISE, "u": (64, 1024), "k": SQUARE}
    plain = build("(float[N,16,8,8] x) => (float[N,64] y)", body, half=0.5, **shapes)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = "saved.onnx"
    onnxruntime.InferenceSession(plain.SerializeToString(), options, providers=["CPUExecutionProvider"])
    saved = onnx.load("saved.onnx")
    assert {"FusedConv", "FusedGemm", "FusedMatMul"} <= {node.op_type for node in saved.graph.node}
    result = quantize(quantctl, saved, "--save-plan", "plan.json")
    assert result.products == (4, 0)
    assert result.size_ratio < 0.3

    assert read_plan()["format_version"] == 2
    quantctl.run("calibration", "--plan", "plan.json", output="again.onnx")
    assert onnx.load("again.onnx") == result.model


def test_a_plan_of_format_1_goes_without_the_later_rewrites(quantctl):
    body = 'a = MatMul(x, w)  y = Einsum<equation = "bsd,dk->bsk">(a, v)'
    model = build(TOKENS, body, w=SQUARE, v=SQUARE)
    quantize(quantctl, model, "--exclude", "y", "--preset", "fast", "--save-plan", "plan.json")
    plan = read_plan()
    plan["format_version"] = 1
    plan["layers"][1] |= {"op_type": "Einsum", "signature": "Einsum(a, [64, 64]; equation=bsd,dk->bsk) -> y"}
    Path("plan.json").write_text(json.dumps(plan))
    quantctl.run("calibration", "--plan", "plan.json")
    assert "Einsum" in {node.op_type for node in onnx.load("int8.onnx").graph.node}


def encoder(attention):
    body = f"""e, lengths = com.microsoft.EmbedLayerNormalization(ids, "", words, places, "", gain, b, mask)
               a = com.microsoft.Attention{attention}  y = MatMul(a, w)"""
    tables = {"words": normal(WORDS, 64), "places": normal(16, 64, seed=1), "gain": np.ones(64, np.float32)}
    signature = "(int32[N,T] ids, int32[N,T] mask) => (float[N,T,64] y)"
    return build(signature, body, domains=RUNTIME, b=(64,), qkv=normal(64, 192) / 8, bias=(192,), w=SQUARE, **tables)


@pytest.mark.parametrize(
    ("attention", "precision"),
    [
        ("<num_heads = 4>(e, qkv, bias, lengths)", INT8),
        ("<num_heads = 4, scale = 0.1, unidirectional = 1>(e, qkv, bias, mask)", INT8),
        ("<num_heads = 4, qkv_hidden_sizes = [64, 64, 64]>(e, qkv, bias)", INT8),
    ],
    ids=["lengths", "causal", "unmasked"],
)
def test_a_fused_encoder(quantctl, attention, precision):
    def padded(random, shape):
        return np.arange(shape[1]) < random.integers(2, shape[1], (shape[0], 1))

    result = quantize(quantctl, encoder(attention), ids=words, mask=padded)
    assert result.precisions("e", "a", "y") == [WEIGHTS, precision, INT8]
    assert result.size_ratio < 0.3


def test_attention_with_a_cache_keeps_its_operator_and_stores_integers(quantctl):
    body = 'y, present = com.microsoft.Attention<num_heads = 4, unidirectional = 1>(x, qkv, bias, "", past)'
    signature = "(float[1,T,64] x, float[2,1,4,3,16] past) => (float[1,T,64] y, float[2,1,4,?,16] present)"
    result = quantize(quantctl, build(signature, body, domains=RUNTIME, qkv=normal(64, 192) / 8, bias=(192,)))
    assert (result.ops["Attention"], result.precisions("y")) == (1, [WEIGHTS])
    assert result.size_ratio < 0.35


HEADS = {
    "transposed": "t = Transpose(table)  y = MatMul(h, t)",
    "copied by the exporter": "y = MatMul(h, copy)",
    "gemm": "f = Reshape(h, rows)  g = Gemm<transB = 1>(f, table)  y = Reshape(g, back)",
    "branches": """y = If(first) <
        then_branch = one () => (float[N,T,V] y1) { t1 = Transpose(table)  y1 = MatMul(h, t1) },
        else_branch = other () => (float[N,T,V] y2) { t2 = Transpose(table)  r = Relu(h)  y2 = MatMul(r, t2) }>""",
}


def tied(head, width=64, change=0.0):
    table = normal(WORDS, width)
    copy = table.T.copy()
    copy[-1, 0] += change
    constants = {"table": table, "copy": copy, "rows": np.int64([-1, width]), "back": np.int64([1, -1, WORDS])}
    signature = f"(int64[1,T] ids, bool first) => (float[1,T,{WORDS}] y)"
    body = f"e = Gather(table, ids)  h = MatMul(e, w)  {HEADS[head]}"
    return build(
        signature, body, w=(width, width), **{name: value for name, value in constants.items() if name in body}
    )


def tables_in(result):
    return [value for value in result.constants.values() if value.size >= WORDS * 24]


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("target", ["x86", "x86-vnni"])
def test_a_tied_embedding_is_stored_once(quantctl, head, target):
    """Calibration never takes the other branch."""
    result = quantize(quantctl, tied(head), "--target", target, floor=None, ids=words, first=lambda *_: True)
    assert [table.dtype for table in tables_in(result)] == [np.int8]
    assert result.products[0] == 2
    assert result.report["outputs"][0]["sqnr_db"] > 25


def test_tables_that_differ_in_one_weight_stay_two(quantctl):
    assert len(tables_in(quantize(quantctl, tied("copied by the exporter", change=9), ids=words))) == 2


def test_an_embedding_tied_to_a_float_layer_adds_no_integers(quantctl):
    result = quantize(quantctl, tied("transposed"), "--exclude", "y", ids=words)
    assert [table.dtype for table in tables_in(result)] == [np.float32]
    assert result.precisions("e", "y") == [FLOAT, FLOAT]


@pytest.mark.parametrize(("bits", "width", "floor"), [(4, 64, 14), (4, 72, 14), (8, 72, 35)])
def test_a_tied_embedding_shares_its_blocks(quantctl, bits, width, floor):
    flags = ["--precision", "weights_only", "--nbit-weight", str(bits), "--weight-block-size", "32"]
    check = ["--task", "tensor"]  # Random weights make no language model.
    result = quantize(
        quantctl, tied("transposed", width), *flags, *check, "--save-plan", "plan.json", floor=floor, ids=words
    )
    assert len(tables_in(result)) == 1
    quantctl.run("calibration", "--plan", "plan.json", *check, output="again.onnx")
    assert onnx.load("again.onnx") == result.model


def test_weights_trained_with_fake_quantization_become_their_integers(quantctl):
    body = """xq = QuantizeLinear(x, step, middle)  xr = DequantizeLinear(xq, step, middle)
              wq = QuantizeLinear<axis = 0>(w, steps, zeros)  wr = DequantizeLinear<axis = 0>(wq, steps, zeros)
              a = Conv<pads = [1, 1, 1, 1]>(xr, wr)
              aq = QuantizeLinear(a, step, middle)  y = DequantizeLinear(aq, step, middle)"""
    w = weights(16, 16, 3, 3)
    steps = np.abs(w).max((1, 2, 3)) / 60
    model = build(IMAGES, body, w=w, steps=steps, zeros=np.zeros(16, np.int8), step=1 / 32, middle=np.uint8(128))
    result = quantize(quantctl, model, floor=50)
    assert np.array_equal(result.constants["wq"], np.rint(w / steps[:, None, None, None]))
    assert "w" not in result.constants
    assert result.precisions("a") == [PREQUANTIZED]


@pytest.mark.parametrize(("rows", "is_traced"), [(1, True), (-1, False)])
def test_a_batch_of_one_that_was_traced_into_the_model(quantctl, rows, is_traced):
    body = "a = Conv(x, w)  f = Reshape(a, flat)  y = Gemm<transB = 1>(f, v)"
    model = build("(float[N,16,8,8] x) => (float[N,8] y)", body, w=POINTWISE, flat=np.int64([rows, 1024]), v=(8, 1024))
    result = quantize(quantctl, model, calibration=[{"x": normal(32, 16, 8, 8)}], unseen=[{"x": normal(1, 16, 8, 8)}])
    assert (result.report["samples"]["calibration"], result.report["samples"]["evaluation"]) == (28, 4)
    assert ("one row at a time" in str(result.report.get("warnings"))) == is_traced


def stamped(opset, body):
    model = build("(float[N,16,8,8] x) => (float[N,?,?,?] y)", f"a = Conv(x, w)  {body}", opset=25, w=POINTWISE)
    model.opset_import[0].version = opset
    return model


@pytest.mark.parametrize("opset", [26, 27, 28])
def test_a_newer_opset_whose_operators_are_unchanged(quantctl, opset):
    """The runtime of these tests may not know the opset either, so the same graph at 25 is the reference."""
    mode = ', mode = "DCR"' if opset == 28 else ""
    onnx.save(stamped(opset, f"y = SpaceToDepth<blocksize = 2{mode}>(a)"), "newer.onnx")
    result = quantize(quantctl, stamped(25, "y = SpaceToDepth<blocksize = 2>(a)"), sent="newer.onnx")
    assert result.products == (1, 0)
    assert result.model.opset_import[0].version == 25


@pytest.mark.parametrize(
    ("opset", "body", "cause"),
    [
        (28, 'y = SpaceToDepth<blocksize = 2, mode = "CRD">(a)', "node 'y' (SpaceToDepth) has a mode"),
        (28, "y = SwiGLU(a, a)", "operator 'SwiGLU'"),
        (29, "y = Relu(a)", "the newest supported is 28"),
    ],
)
def test_what_a_newer_opset_changed_is_refused(quantctl, opset, body, cause):
    assert cause in refusal(quantctl, stamped(opset, body))


def test_an_attention_that_repeats_its_mask_stays_whole(quantctl):
    body = "y = com.microsoft.Attention<num_heads = 2>(x, w, b, mask)"
    signature = "(float[N,6,32] x, int32[N,1] mask) => (float[N,6,32] y)"
    model = build(signature, body, domains=RUNTIME, w=(32, 96), b=(96,))
    assert quantize(quantctl, model, mask=lambda _, shape: np.ones(shape)).precisions("y") == [WEIGHTS]
