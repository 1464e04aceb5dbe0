"""ONNX Runtime's quantizer and NNCF, each with the settings that its own guide gives for this kind of CPU and model."""

import os

import onnx
from onnxruntime import quantization


def upgraded(path):
    """Scales by channel need opset 13."""
    model = onnx.load(path)
    if max(opset.version for opset in model.opset_import if not opset.domain) >= 13:
        return model
    model.ir_version = max(model.ir_version, 7)
    return onnx.version_converter.convert_version(model, 13)


def onnxruntime_quantize(model, task, output):
    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    batches = iter(task.calibration)
    quantization.quantize_static(
        upgraded(model),
        output,
        Reader(),
        op_types_to_quantize=["Conv", "Gemm", "MatMul"] if task.is_transformer else None,
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )


def nncf_quantize(model, task, output):
    os.environ.update(NNCF_CI="1", CI="true")  # No telemetry.
    import nncf

    kind = nncf.ModelType.TRANSFORMER if task.is_transformer else None
    onnx.save(nncf.quantize(upgraded(model), nncf.Dataset(task.calibration), model_type=kind), output)


RIVALS = {"onnxruntime": onnxruntime_quantize, "nncf": nncf_quantize}
