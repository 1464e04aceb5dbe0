"""The QNN provider's HTP backend, which emulates Qualcomm's NPU on an x86 CPU."""

import onnxruntime
import onnxruntime_qnn


def devices():
    return [device for device in onnxruntime.get_ep_devices() if device.ep_name == onnxruntime_qnn.EP_NAME]


def htp_session(path, falls_back=False):
    if not devices():
        onnxruntime.register_execution_provider_library(onnxruntime_qnn.EP_NAME, onnxruntime_qnn.get_library_path())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(not falls_back)))
    backend = {"backend_path": onnxruntime_qnn.get_qnn_htp_path(), "offload_graph_io_quantization": "0"}
    options.add_provider_for_devices(devices(), backend | {"soc_model": "57", "htp_arch": "75"})  # Snapdragon 8 Gen 3.
    session = onnxruntime.InferenceSession(path, options)
    session.disable_fallback()
    return session
