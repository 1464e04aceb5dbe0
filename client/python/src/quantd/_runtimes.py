"""The runtimes that the server lacks, as functions from a model's inputs to its outputs."""

import importlib
import platform
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from quantd._data.arrays import Array
from quantd._errors import InvalidInputError
from quantd._report import Report

Run = Callable[[dict[str, Array]], Mapping[str, Any] | Sequence[Any]]
"""Gives the outputs by name, or in the model's order."""

# A Snapdragon 8 Gen 3. Unless told, the emulator is a chip without float16.
_EMULATED_CHIP = {"soc_model": "57", "htp_arch": "75"}


def load_in_openvino(path: Path, report: Report) -> tuple[str, Run]:
    openvino = _installed("openvino", "openvino")
    compiled = openvino.Core().compile_model(path, "CPU")
    return f"OpenVINO {openvino.__version__.split('-')[0]} on the CPU", lambda inputs: compiled(inputs).to_tuple()


def load_in_qnn(path: Path, report: Report) -> tuple[str, Run]:
    provider = _installed("onnxruntime_qnn", "onnxruntime-qnn")
    onnxruntime = _installed("onnxruntime", "onnxruntime")

    def devices() -> list[Any]:
        return [device for device in onnxruntime.get_ep_devices() if device.ep_name == provider.get_ep_name()]

    if not devices():
        onnxruntime.register_execution_provider_library(provider.get_ep_name(), provider.get_library_path())
    settings = onnxruntime.SessionOptions()
    # A model of which the report names no node for the CPU must load without it.
    if not report.cpu_fallbacks:
        settings.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options = {"backend_path": provider.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    if platform.machine() == "x86_64":
        options |= _EMULATED_CHIP
    settings.add_provider_for_devices(devices(), options)
    session = onnxruntime.InferenceSession(path, settings)
    session.disable_fallback()  # Or a run that fails would be tried again on the CPU.
    where = "partly" if report.cpu_fallbacks else "wholly"
    return f"the QNN provider {provider.__version__}, {where} on its HTP backend", lambda inputs: session.run(
        None, inputs
    )


RUNTIMES = {"openvino": load_in_openvino, "qnn": load_in_qnn}


def _installed(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InvalidInputError(f"verify needs the package {package}: pip install {package}") from error
