"""The float rewrites: what is recognised, what only looks like it, and random graphs that mix them all."""

import numpy as np
import pytest
from graphs import INT8, build, nodes_in, quantize, weights

pytestmark = pytest.mark.usefixtures("server")

TOKENS = "(float[N,T,32] x) => (float[N,T,32] y)"
POINTWISE = (16, 16, 1, 1)
EXACT_DB = 90


def rewrite_only(quantctl, model):
    """With every node excluded, the result differs from the model by the rewrites alone."""
    flags = [word for node in nodes_in(model) for word in ("--exclude", node.name)]
    return quantize(quantctl, model, *flags, floor=EXACT_DB)


def layer_norm(source, output, axis=-1):
    o = output
    return f"""{o}_mean = ReduceMean<axes = [{axis}]>({source})  {o}_off = Sub({source}, {o}_mean)
               {o}_square = Pow({o}_off, two)  {o}_var = ReduceMean<axes = [{axis}]>({o}_square)
               {o}_safe = Add({o}_var, epsilon)  {o}_std = Sqrt({o}_safe)  {o}_unit = Div({o}_off, {o}_std)
               {o}_scaled = Mul({o}_unit, gain)  {o} = Add({o}_scaled, b)"""


NUMBERS = {"one": 1.0, "two": 2.0, "four": 4.0, "half": 0.5, "root": 2**0.5, "epsilon": 1e-5}


@pytest.mark.parametrize(("axis", "recognised"), [(-1, 1), (1, 0)])
def test_layer_norm(quantctl, axis, recognised):
    model = build(TOKENS, layer_norm("x", "y", axis), opset=13, gain=(32,), b=(32,), **NUMBERS)
    assert rewrite_only(quantctl, model).ops["LayerNormalization"] == recognised


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("divisor", ["root", "two"])
def test_gelu(quantctl, divisor, opset):
    body = f"d = Div(x, {divisor})  e = Erf(d)  s = Add(e, one)  m = Mul(x, s)  y = Mul(m, half)"
    result = rewrite_only(quantctl, build(TOKENS, body, opset=opset, **NUMBERS))
    assert ("Gelu" in {layer["op_type"] for layer in result.report["layers"]}) == (divisor == "root")


@pytest.mark.parametrize(("axes", "recognised"), [([2], 1), ([1, 2], 0)])
def test_softmax(quantctl, axes, recognised):
    body = f"top = ReduceMax<axes = {axes}>(x)  d = Sub(x, top)  e = Exp(d)  s = ReduceSum(e, axes)  y = Div(e, s)"
    assert rewrite_only(quantctl, build(TOKENS, body, axes=np.int64(axes))).ops["Softmax"] == recognised


@pytest.mark.parametrize("opset", [11, 14])
def test_an_encoder_block_as_exporters_write_it(quantctl, opset):
    def heads(name, order):
        return f"""{name} = MatMul(n, w{name})  {name}b = Add(b, {name})  {name}r = Reshape({name}b, apart)
                   {name}t = Transpose<perm = {order}>({name}r)"""

    body = f"""{layer_norm("x", "n")}
        {heads("q", [0, 2, 1, 3])}  {heads("k", [0, 2, 3, 1])}  {heads("v", [0, 2, 1, 3])}
        dots = MatMul(qt, kt)  scores = Div(dots, four)  masked = Add(scores, mask)  shares = Softmax<axis = 3>(masked)
        mixed = MatMul(shares, vt)  back = Transpose<perm = [0, 2, 1, 3]>(mixed)  joined = Reshape(back, together)
        out = MatMul(joined, wo)  skip = Add(out, x)  {layer_norm("skip", "h")}
        up = MatMul(h, wu)  d = Div(up, root)  e = Erf(d)  s = Add(e, one)  m = Mul(up, s)  g = Mul(m, half)
        down = MatMul(g, wd)  biased = Add(down, b)  y = Add(biased, skip)"""
    constants = dict.fromkeys(("wq", "wk", "wv", "wo", "wu", "wd"), (32, 32)) | {"gain": 1 + weights(32) / 4}
    constants |= {"b": weights(32) / 4, "apart": np.int64([0, 0, 2, 16]), "together": np.int64([0, 0, 32])}
    signature = "(float[N,T,32] x, float[N,1,1,T] mask) => (float[N,T,32] y)"
    model = build(signature, body, opset=opset, **constants, **NUMBERS)
    result = quantize(quantctl, model, mask=lambda _, shape: np.zeros(shape) - 1e9 * (np.arange(shape[-1]) > 5))
    assert result.precisions("q", "k", "v", "dots", "mixed", "out", "up", "down") == [INT8] * 8
    assert result.products == (8, 0)
    assert result.ops["LayerNormalization"] == 2


def random_network(seed):
    """A dozen steps on 16x8x8 maps, each of which reads recent tensors."""
    random = np.random.default_rng(seed)
    steps = [
        "{o} = Conv({a}, {point})",
        "{o} = Conv<pads = [1, 1, 1, 1]>({a}, {wide}, {bias})",
        "{o} = Conv<pads = [2, 2, 2, 2], dilations = [2, 2], group = 16>({a}, {depth}, {bias})",
        "{o}p = Pad({a}, pads)  {o} = Conv({o}p, {wide})",
        "{o} = ConvTranspose<pads = [1, 1, 1, 1]>({a}, {wide}, {bias})",
        "{o}c = Concat<axis = 1>({a}, {b})  {o} = Conv({o}c, {narrow})",
        "{o} = MatMul({a}, {matrix})",
        "{o}m = MatMul({a}, {matrix})  {o} = Add({o}m, {row})",
        "{o}f = Reshape({a}, rows)  {o}g = Gemm<alpha = 0.5>({o}f, {matrix}, {row})  {o} = Reshape({o}g, maps)",
        "{o} = BatchNormalization({a}, {gain}, {bias}, {bias}, {variance})",
        "{o}r = Relu({a})  {o} = BatchNormalization({o}r, {gain}, {bias}, {bias}, {variance})",
        "{o} = Relu({a})",
        "{o} = Clip({a}, zero, six)",
        "{o} = LeakyRelu({a})",
        "{o}s = Sigmoid({a})  {o} = Mul({o}s, {b})",
        "{o}a = Add({a}, three)  {o}c = Clip({o}a, zero, six)  {o}m = Mul({a}, {o}c)  {o} = Div({o}m, six)",
        "{o} = Add({a}, {b})",
        "{o} = Mul({a}, {channels})",
        "{o} = Sub({channels}, {a})",
        "{o} = Add({row}, {a})",
        "{o} = Dropout({a})",
        "{o} = Transpose<perm = [0, 1, 3, 2]>({a})",
        "{o} = MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>({a})",
        "{o} = AveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>({a})",
    ]
    shapes = {"point": POINTWISE, "wide": (16, 16, 3, 3), "depth": (16, 1, 3, 3), "narrow": (16, 32, 1, 1)}
    shapes |= {"matrix": (8, 8), "row": (8,), "bias": (16,), "gain": (16,), "channels": (16, 1, 1)}
    constants = {"zero": 0.0, "three": 3.0, "six": 6.0, "pads": np.int64([0, 0, 2, 1, 0, 0, 0, 1])}
    constants |= {"rows": np.int64([-1, 8]), "maps": np.int64([-1, 16, 8, 8])}
    for copy in range(2):  # So few that layers often share them.
        constants |= {f"{name}{copy}": weights(*shape, seed=2 * seed + copy) for name, shape in shapes.items()}
        constants[f"variance{copy}"] = random.uniform(0.5, 2, 16).astype(np.float32)
    tensors, body = ["x"], []
    for output in [*(f"t{i}" for i in range(11)), "y"]:
        names = {name: f"{name}{random.integers(2)}" for name in [*shapes, "variance"]}
        step = steps[random.integers(9 if random.random() < 0.3 else len(steps))]
        body.append(step.format(o=output, a=tensors[-1], b=random.choice(tensors[-4:]), **names))
        tensors.append(output)
    signature = f"(float[N,16,8,8] x) => (float[N,16,8,8] y, float[N,16,8,8] {random.choice(tensors[1:-1])})"
    return build(signature, "  ".join(body), **constants)


@pytest.mark.parametrize("seed", range(48))
def test_a_random_network(quantctl, seed):
    model = random_network(seed)
    rewrite_only(quantctl, model)
    result = quantize(quantctl, model, floor=15)
    products = [layer for layer in result.report["layers"] if layer["op_type"] in ("Conv", "Gemm", "MatMul")]
    assert result.products[0] == sum(layer["precision"] == INT8 for layer in products)


TO_THE_END = "t = Transpose <perm = [0, 2, 3, 1]> (a)  s = Softmax(t)"
CHANNEL_SOFTMAXES = {
    "over the channels": ("y = Softmax <axis = 1> (a)", True),
    "between transposes that undo each other": (f"{TO_THE_END}  y = Transpose <perm = [0, 3, 1, 2]> (s)", True),
    "over the rows": ("y = Softmax <axis = 2> (a)", False),
    "between transposes that also mirror the map": (f"{TO_THE_END}  y = Transpose <perm = [0, 3, 2, 1]> (s)", False),
}


@pytest.mark.parametrize("opset", [17, 18])
@pytest.mark.parametrize("kind", CHANNEL_SOFTMAXES)
def test_a_softmax_over_channels_is_written_without_a_change_of_layout(quantctl, kind, opset):
    body, is_expanded = CHANNEL_SOFTMAXES[kind]
    model = build("(float[N,8,6,6] x) => (float[N,8,6,6] y)", f"a = Conv(x, w)  {body}", opset=opset, w=(8, 8, 1, 1))
    result = quantize(quantctl, model)
    assert (result.ops["Softmax"], result.ops["Exp"]) == ((0, 1) if is_expanded else (1, 0))
    assert not is_expanded or not result.ops["Transpose"]
