"""Runs a rival as a command of its own: rivals.py TOOL MODEL CALIBRATION_FOLDER OUT.onnx [--transformer]

Each has settings for this kind of model on a CPU that may lack VNNI, and reads one sample at a time. ONNX Runtime's
optional `quant_pre_process` is left out. `floor` only runs the float model once over the samples.
"""

import functools
import os
import sys
from pathlib import Path

import numpy as np


def load(file):
    return dict(np.load(file))


def floor(model, files, output, is_transformer):
    import onnxruntime

    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    for file in files:
        session.run(None, load(file))


def reader(files):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    batches = map(load, files)
    return Reader()


def onnxruntime_quantize(method, model, files, output, is_transformer):
    from onnxruntime import quantization

    quantization.quantize_static(
        model,
        output,
        reader(files),
        op_types_to_quantize=["Conv", "Gemm", "MatMul"] if is_transformer else None,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
    )


def qnn_recipe(bits, per_channel, model, files, output, is_transformer):
    from onnxruntime import quantization
    from onnxruntime.quantization.execution_providers import qnn

    kinds = quantization.QuantType
    if qnn.qnn_preprocess_model(model, output, fuse_layernorm=True):
        model = output
    settings = qnn.get_qnn_qdq_config(
        model,
        reader(files),
        activation_type=kinds[f"QUInt{bits}"],
        weight_type=kinds.QInt8 if per_channel else kinds.QUInt8,
        per_channel=per_channel,
    )
    quantization.quantize(model, output, settings)


def nncf_quantize(model, files, output, is_transformer):
    os.environ.update(NNCF_CI="1", CI="true")  # No telemetry.
    import nncf
    import onnx

    kind = nncf.ModelType.TRANSFORMER if is_transformer else None
    quantized = nncf.quantize(onnx.load(model), nncf.Dataset(files, load), subset_size=len(files), model_type=kind)
    onnx.save(quantized, output)


RIVALS = {
    "floor": floor,
    "onnxruntime": functools.partial(onnxruntime_quantize, "MinMax"),
    "onnxruntime-entropy": functools.partial(onnxruntime_quantize, "Entropy"),
    "onnxruntime-percentile": functools.partial(onnxruntime_quantize, "Percentile"),
    "nncf": nncf_quantize,
    **{f"qnn-recipe-{bits}": functools.partial(qnn_recipe, bits, False) for bits in (8, 16)},
    **{f"qnn-recipe-{bits}-by-channel": functools.partial(qnn_recipe, bits, True) for bits in (8, 16)},
}

if __name__ == "__main__":
    tool, model, folder, output, *flags = sys.argv[1:]
    RIVALS[tool](model, sorted(Path(folder).iterdir()), output, "--transformer" in flags)
