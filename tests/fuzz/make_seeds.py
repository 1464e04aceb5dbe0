"""Writes small, valid inputs for each fuzz target into FOLDER/TARGET."""

import io
import sys
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from PIL import Image

NUMBERS = np.arange(24).reshape(2, 3, 4)
ARRAYS = [NUMBERS.astype("f4"), NUMBERS.astype("i8"), NUMBERS.astype("f2"), NUMBERS > 5, np.array(1.5)]
TEXTS = np.array([["a", "bé"], ["", "cde"]])
MODELS = [
    """<ir_version: 8, opset_import: ["": 17]> g (float[N,1,4,4] x) => (float[N,2] y)
       <float[2,1,1,1] w = {1, 2}, float[2] b = {0, 1}, int64[2] s = {-1, 2}> {
         c = Conv<strides = [2, 2]>(x, w, b)  n = BatchNormalization(c, b, b, b, b)
         p = GlobalAveragePool(n)  y = Reshape(p, s) }""",
    """<ir_version: 4, opset_import: ["": 9]> g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, 2, 3, 4}> {
         g = Gemm<transB = 1>(x, w, x)  c = Clip<min = 0.0>(g)  y = Softmax(c) }""",
    """<ir_version: 8, opset_import: ["": 17, "local": 1]> g (float[2] x, bool c) => (float[2] y) {
         y = If<then_branch = a () => (float[2] t) { t = local.twice(x) },
                else_branch = b () => (float[2] e) { e = Constant<value = float[2] {1, 2}>() }>(c) }
       <domain: "local", opset_import: ["": 17]> twice (a) => (b) { b = Add(a, a) }""",
]


def saved(save, *arguments, **options):
    buffer = io.BytesIO()
    save(buffer, *arguments, **options)
    return buffer.getvalue()


def tensors():
    for array in [*ARRAYS, TEXTS.astype(object)]:
        raw = onnx.numpy_helper.from_array(array, "x")
        yield raw.SerializeToString()
        yield onnx.helper.make_tensor("x", raw.data_type, array.shape, array.ravel()).SerializeToString()


def images():
    picture = Image.fromarray(np.arange(9 * 11 * 3).reshape(9, 11, 3).astype(np.uint8))
    exif = Image.Exif()
    exif[0x112] = 6
    for mode in ("RGB", "L", "CMYK"):
        yield saved(picture.convert(mode).save, "JPEG", exif=exif, progressive=mode == "L")
    for mode in ("RGBA", "P", "1", "I;16"):
        yield saved(picture.convert("L").convert(mode).save, "PNG", exif=exif)


def models():
    for text in MODELS:
        yield onnx.parser.parse_model(text).SerializeToString()
    model = onnx.parser.parse_model(MODELS[1])
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "weights.bin", "offset": "16", "length": "16"}.items():
        weight.external_data.add(key=key, value=value)
    yield model.SerializeToString()


SEEDS = {
    "npy": [saved(np.save, array) for array in [*ARRAYS, TEXTS, TEXTS.T, NUMBERS.T.astype(">i2")]],
    "npz": [saved(save, x=NUMBERS.T, y=TEXTS) for save in (np.savez, np.savez_compressed)],
    "safetensors": [safetensors.numpy.save({"x": array}, {"a": "b"}) for array in ARRAYS],
    "tensor_proto": tensors(),
    "image": images(),
    "labels": [b"1\n2.0\n3e0\n", b'Title\n\nfile;label\r\n"a.jpg";1,0\r\nb.jpg;2\r\n', ",0\n0,4\n1,5".encode("utf-16")],
    "model_outline": models(),
    "import": models(),
}

for target, seeds in SEEDS.items():
    folder = Path(sys.argv[1], target)
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(seeds):
        (folder / f"seed-{index}").write_bytes(seed)
