"""Transformers with random weights, in the layouts that onnxruntime-genai's builder and Optimum write."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

MICROSOFT = "com.microsoft"
FEATURES = 20
START_TOKEN, END_TOKEN = 1, 2


@dataclass
class Config:
    vocabulary: int = 320
    hidden: int = 96  # Three blocks of 32, so that a row's zero points end in half a byte.
    inner: int = 208  # It ends in a short block.
    heads: int = 3
    layers: int = 2
    context: int = 128
    element: int = TensorProto.FLOAT
    is_tied: bool = True
    seed: int = 0
    change: Callable = lambda name, matrix: matrix
    """Gets each matrix as [outputs, inputs]."""

    @property
    def head_size(self):
        return self.hidden // self.heads

    def random(self, name):
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])

    def matrix(self, name, outputs, inputs):
        weights = self.random(name).standard_normal((outputs, inputs), np.float32)
        return self.change(name, weights * np.float32(1 / np.sqrt(inputs)))

    def gains(self, name):
        """As in trained models, a few channels are far larger than the rest."""
        is_large = self.random(name).random(self.hidden) < 0.06
        # Without mixed signs, a tied head would always repeat the last token.
        signs = self.random(f"{name}.signs").choice([-1, 1], self.hidden)
        return signs * np.where(is_large, 3.5, 0.35) * (2 if name == "final" else 1)


class Graph:
    """`graph.Add(a, b)` adds a node. An array among its inputs becomes a constant."""

    def __init__(self, config, constants=None, prefix="", side_file=None):
        self.config, self.prefix, self.side_file = config, prefix, side_file
        self.nodes, self.inputs, self.outputs = [], [], []
        self.constants = {} if constants is None else constants

    def __getattr__(self, op):
        def add(*inputs, name="", count=1, domain="", **attributes):
            name = f"{self.prefix}/{name or f'{op}_{len(self.nodes)}'}"
            inputs = [each if isinstance(each, str) else self.constant(np.asarray(each)) for each in inputs]
            outputs = [f"{name}/{index}" for index in range(count)]
            self.nodes.append(helper.make_node(op, inputs, outputs, name, domain=domain, **attributes))
            return outputs[0] if count == 1 else outputs

        return add

    def constant(self, array, name=""):
        name = name or f"constant_{len(self.constants)}"
        if name in self.constants:
            return name
        if array.dtype.kind == "f":
            array = array.astype(helper.tensor_dtype_to_np_dtype(self.config.element))
        tensor = self.constants[name] = numpy_helper.from_array(np.ascontiguousarray(array).reshape(array.shape), name)
        if self.side_file and array.nbytes >= 1024:
            place = self.side_file.tell(), array.nbytes
            self.side_file.write(tensor.raw_data)
            tensor = self.constants[name] = TensorProto(name=name, dims=array.shape, data_type=tensor.data_type)
            tensor.data_location = TensorProto.EXTERNAL
            entries = {"location": Path(self.side_file.name).name, "offset": place[0], "length": place[1]}
            for key, value in entries.items():
                tensor.external_data.add(key=key, value=str(value))
        return name

    def linear(self, x, name, outputs, inputs):
        weights = self.constant(self.config.matrix(name, outputs, inputs).T, f"{name}.weight")
        return self.MatMul(x, weights, name=name)

    def input(self, name, shape, element=None):
        self.inputs.append(helper.make_tensor_value_info(name, element or self.config.element, shape))
        return name

    def output(self, value, name, shape):
        self.nodes.append(helper.make_node("Identity", [value], [self.prefix + name]))
        self.outputs.append(helper.make_tensor_value_info(self.prefix + name, self.config.element, shape))

    def save(self, path):
        graph = helper.make_graph(self.nodes, "main", self.inputs, self.outputs, list(self.constants.values()))
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid(MICROSOFT, 1)]
        Path(path).write_bytes(helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString())


def _folder(name, config_name, config):
    folder = Path(name)
    folder.mkdir()
    (folder / config_name).write_text(json.dumps(config))
    return folder


def genai(name, config):
    """Fused attention and norms, one product for Q, K and V, and a table that is the head's weights transposed."""
    hidden, size = config.hidden, config.head_size
    model = {"context_length": config.context, "bos_token_id": START_TOKEN, "decoder": {"head_size": size}}
    folder = _folder(name, "genai_config.json", {"model": model})
    with (folder / "model.onnx.data").open("wb") as side_file:
        g = Graph(config, side_file=side_file)
        ids = g.input("input_ids", ["batch", "length"], TensorProto.INT64)
        mask = g.input("attention_mask", ["batch", "total"], TensorProto.INT64)
        last = g.Cast(g.Sub(g.ReduceSum(mask, [1]), [1]), to=TensorProto.INT32)
        total = g.Cast(g.Gather(g.Shape(mask), 1), to=TensorProto.INT32)
        angles = np.outer(np.arange(config.context), 1e4 ** (-np.arange(0, size, 2) / size))
        rotation = g.constant(np.cos(angles), "cos_cache"), g.constant(np.sin(angles), "sin_cache")
        head = g.constant(config.matrix("table", config.vocabulary, hidden).T, "head.weight")
        stream = g.Mul(g.Gather(g.Transpose(head), ids, name="embed"), np.sqrt(hidden))
        x = g.SimplifiedLayerNormalization(stream, config.gains("0.first"), epsilon=1e-5)

        def add_and_norm(branch, norm):
            gains = config.gains(norm)
            outputs = g.SkipSimplifiedLayerNormalization(stream, branch, gains, count=4, domain=MICROSOFT)
            g.nodes[-1].output[1:3] = ["", ""]
            return outputs[0], outputs[3]

        for layer in range(config.layers):
            shape = ["batch", config.heads, "past", "head_size"]
            past = [g.input(f"past_key_values.{layer}.{kind}", shape) for kind in ("key", "value")]
            heads = {"num_heads": config.heads, "kv_num_heads": config.heads, "do_rotary": 1}
            operands = g.linear(x, f"{layer}.qkv", 3 * hidden, hidden), "", "", *past, last, total, *rotation
            mixed, *present = g.GroupQueryAttention(*operands, count=3, domain=MICROSOFT, **heads)
            for kind, cache in zip(("key", "value"), present, strict=True):
                g.output(cache, f"present.{layer}.{kind}", ["batch", config.heads, "total", "head_size"])
            x, stream = add_and_norm(g.linear(mixed, f"{layer}.out", hidden, hidden), f"{layer}.second")
            gate, up = (g.linear(x, f"{layer}.{kind}", config.inner, hidden) for kind in ("gate", "up"))
            down = g.linear(g.Mul(g.Mul(gate, g.Sigmoid(gate)), up), f"{layer}.down", hidden, config.inner)
            x, stream = add_and_norm(down, "final" if layer + 1 == config.layers else f"{layer + 1}.first")
        g.output(g.MatMul(x, head, name="head"), "logits", ["batch", "length", config.vocabulary])
        g.save(folder / "model.onnx")
    return folder


def _norm(g, x, name):
    return g.LayerNormalization(x, g.constant(g.config.gains(name), f"{name}.gains"), np.full(g.config.hidden, 0.05))


def _split_heads(g, x):
    return g.Transpose(g.Reshape(x, [0, 0, g.config.heads, g.config.head_size]), perm=[0, 2, 1, 3])


def _attend(g, x, name, keys_and_values, bias):
    """Adds the attention's result to the stream `x[0]`, whose norm is `x[1]`."""
    hidden, (keys, values) = g.config.hidden, keys_and_values
    queries = _split_heads(g, g.linear(x[1], f"{name}.q", hidden, hidden))
    scores = g.Mul(g.MatMul(queries, g.Transpose(keys, perm=[0, 1, 3, 2])), g.config.head_size**-0.5)
    mixed = g.MatMul(g.Softmax(g.Add(scores, bias) if bias else scores), values)
    joined = g.Reshape(g.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, hidden])
    return g.Add(x[0], g.linear(joined, f"{name}.out", hidden, hidden))


def _project(g, x, name):
    return [_split_heads(g, g.linear(x, f"{name}.{kind}", g.config.hidden, g.config.hidden)) for kind in "kv"]


def _feed_forward(g, stream, name):
    """As in GPT-2: Gemms with biases, on rows."""
    config = g.config
    rows = g.Reshape(_norm(g, stream, f"{name}.norm"), [-1, config.hidden])
    up = g.constant(config.matrix(f"{name}.up", config.inner, config.hidden), f"{name}.up.weight")
    down = g.constant(config.matrix(f"{name}.down", config.hidden, config.inner).T, f"{name}.down.weight")
    wide = g.Relu(g.Gemm(rows, up, np.full(config.inner, 0.1), transB=1, name=f"{name}.up"))
    narrow = g.Gemm(wide, down, np.full(config.hidden, -0.1), name=f"{name}.down")
    return g.Add(stream, g.Reshape(narrow, g.Shape(stream)))


def _embed(g, name):
    table = g.constant(g.config.matrix("table", g.config.vocabulary, g.config.hidden), "table")
    return g.Mul(g.Gather(table, "input_ids", name=name), np.sqrt(g.config.hidden))


def _cache_names(config, has_encoder):
    kinds = (".decoder", ".encoder") if has_encoder else ("",)
    return [f"{layer}{kind}.{half}" for layer in range(config.layers) for kind in kinds for half in ("key", "value")]


def _decode(g, has_past, has_encoder=False, gives_cache=True, is_branch=False):
    config = g.config
    own = ".decoder" if has_encoder else ""
    start = g.Gather(g.Shape(f"past_key_values.0{own}.key"), 2) if has_past else g.Identity(0)
    end = g.Add(start, g.Gather(g.Shape("input_ids"), 1))
    positions = g.Range(start, end, 1)
    is_seen = g.LessOrEqual(g.Range(0, end, 1), g.Unsqueeze(positions, [1]))
    bias = g.Where(is_seen, 0.0, -1e4)
    places = g.constant(5 * config.matrix("positions", config.context, config.hidden), "positions")
    has_positions = any(port.name == "position_ids" for port in g.inputs)
    stream = g.Add(_embed(g, "embed"), g.Gather(places, "position_ids" if has_positions else positions))
    caches = {}
    for layer in range(config.layers):
        x = _norm(g, stream, f"{layer}.self")
        pair, names = _project(g, x, f"{layer}.self"), [f"{layer}{own}.{half}" for half in ("key", "value")]
        if has_past:
            pair = [g.Concat(f"past_key_values.{name}", new, axis=2) for name, new in zip(names, pair, strict=True)]
        caches |= dict(zip(names, pair, strict=True))
        stream = _attend(g, (stream, x), f"{layer}.self", pair, bias)
        if has_encoder:
            names = [f"{layer}.encoder.{half}" for half in ("key", "value")]
            pair = [f"past_key_values.{name}" for name in names]
            if not has_past:
                pair = _project(g, "encoder_hidden_states", f"{layer}.cross")
                caches |= dict(zip(names, pair, strict=True))
            elif is_branch:
                caches |= {name: np.zeros((0, config.heads, 1, config.head_size)) for name in names}
            stream = _attend(g, (stream, _norm(g, stream, f"{layer}.cross")), f"{layer}.cross", pair, "")
        stream = _feed_forward(g, stream, f"{layer}")
    # Optimum stores a tied head as a transposed copy of the table.
    head = config.matrix("table" if config.is_tied else "head", config.vocabulary, config.hidden)
    logits = g.MatMul(_norm(g, stream, "final"), g.constant(head.T, "head.weight"), name="head")
    g.output(logits, "logits", ["batch", "length", config.vocabulary])
    for name, cache in caches.items() if gives_cache else ():
        g.output(g.Identity(cache), f"present.{name}", ["batch", config.heads, None, config.head_size])


def _decoder_file(path, config, kind, has_encoder=False, more_inputs=()):
    g = Graph(config)
    g.input("input_ids", ["batch", "length"], TensorProto.INT64)
    for name in more_inputs:
        g.input(name, ["batch", f"{name}_length"], TensorProto.INT64)
    if has_encoder and kind != "with_past":
        g.input("encoder_hidden_states", ["batch", "frames", config.hidden])
    for name in _cache_names(config, has_encoder) if kind in ("with_past", "merged") else ():
        length = "frames" if "encoder" in name else "past"
        g.input(f"past_key_values.{name}", ["batch", config.heads, f"{length}_length", config.head_size])
    if kind != "merged":
        _decode(g, kind == "with_past", has_encoder, gives_cache=kind != "cacheless")
        return g.save(path)
    branches = {}
    for name, has_past in ("then_branch", True), ("else_branch", False):
        branch = Graph(config, g.constants, f"{name}/")
        _decode(branch, has_past, has_encoder, is_branch=True)
        branches[name] = helper.make_graph(branch.nodes, name, [], branch.outputs)
    results = g.If(g.input("use_cache_branch", [1], TensorProto.BOOL), count=len(branch.outputs), **branches)
    for result, port in zip(results, branch.outputs, strict=True):
        g.output(result, port.name.split("/")[-1], [axis.dim_value or None for axis in port.type.tensor_type.shape.dim])
    return g.save(path)


def _config(config, **more):
    return {"vocab_size": config.vocabulary, "max_position_embeddings": config.context, **more}


def optimum(name, config, kind="with_past", more_inputs=("attention_mask", "position_ids")):
    """One decoder in ONNX's own operators. `kind` may also be "merged" or "cacheless"."""
    settings = _config(config, architectures=["TinyForCausalLM"], bos_token_id=START_TOKEN)
    folder = _folder(name, "config.json", settings)
    _decoder_file(folder / "model.onnx", config, kind, more_inputs=more_inputs)
    return folder


def encoder_decoder(name, config, takes_tokens=True):
    """Optimum's four files. An encoder of tokens shares the decoder's table, and another takes features."""
    folder = _folder(name, "config.json", _config(config, decoder_start_token_id=START_TOKEN, eos_token_id=END_TOKEN))
    g = Graph(config)
    if takes_tokens:
        for port in ("input_ids", "attention_mask"):
            g.input(port, ["batch", "length"], TensorProto.INT64)
        stream = _embed(g, "encoder.embed")
    else:
        features = g.Transpose(g.input("input_features", ["batch", FEATURES, "frames"]), perm=[0, 2, 1])
        stream = g.linear(features, "encoder.embed", config.hidden, FEATURES)
    x = _norm(g, stream, "encoder.self")
    stream = _feed_forward(g, _attend(g, (stream, x), "encoder", _project(g, x, "encoder"), ""), "encoder")
    g.output(_norm(g, stream, "encoder.final"), "last_hidden_state", ["batch", "frames", config.hidden])
    g.save(folder / "encoder_model.onnx")
    for stem, kind in ("model", "first"), ("with_past_model", "with_past"), ("model_merged", "merged"):
        _decoder_file(folder / f"decoder_{stem}.onnx", config, kind, has_encoder=True)
    return folder


def add_tokenizer(folder, vocabulary=Config.vocabulary):
    """A byte-level one without merges: each byte is a token."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    pieces = {chr(byte): byte for byte in printable} | {chr(256 + place): byte for place, byte in enumerate(others)}
    pieces |= {f"<{token}>": token for token in range(256, vocabulary)}
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
    model = {"type": "BPE", "vocab": pieces, "merges": []}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": level, "decoder": level, "model": model}
    Path(folder, "tokenizer.json").write_text(json.dumps(tokenizer))


def load(path):
    return onnx.load(path, load_external_data=False)
