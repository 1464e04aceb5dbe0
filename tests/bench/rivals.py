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


def onnxruntime_quantize(method, model, files, output, is_transformer):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    batches = map(load, files)
    quantization.quantize_static(
        model,
        output,
        Reader(),
        op_types_to_quantize=["Conv", "Gemm", "MatMul"] if is_transformer else None,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod[method],
    )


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
}

if __name__ == "__main__":
    tool, model, folder, output, *flags = sys.argv[1:]
    RIVALS[tool](model, sorted(Path(folder).iterdir()), output, "--transformer" in flags)
