"""Converts FOLDER/saved into FOLDER/model.onnx.

tf2onnx resets TensorFlow's default graph and sets up logging, so it does not run in the user's process.
"""

import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import tf2onnx.convert

from quantd._errors import ExportError

_OPSET = "17"
_LARGE_BYTES = 1 << 30  # Folded constants may make the graph larger than the variables, and it must stay under 2 GiB.


def convert(folder: Path, *order: str, large_bytes: int = _LARGE_BYTES) -> None:
    """`order` names inputs and outputs, in the order that they should have."""
    saved, path = folder / "saved", folder / "model.onnx"
    is_large = sum(file.stat().st_size for file in saved.glob("variables/*")) > large_bytes
    output = folder / "model.zip" if is_large else path
    sys.argv[1:] = ["--saved-model", str(saved), "--output", str(output), "--opset", _OPSET]
    sys.argv += ["--large_model"] if is_large else []
    vars(np).setdefault("product", np.prod)  # For a large model tf2onnx calls it, and NumPy 2 has dropped it.
    tf2onnx.convert.main()
    if is_large:
        with zipfile.ZipFile(output) as archive:
            archive.extractall(folder)
        (folder / "__MODEL_PROTO.onnx").rename(path)
    model = onnx.load(path, load_external_data=False)
    _check_operators(model)
    for ports in model.graph.input, model.graph.output:
        ports.sort(key=lambda port: order.index(port.name) if port.name in order else len(order))
    for node in model.graph.node:
        node.name = node.name.removeprefix("StatefulPartitionedCall/")
    model.graph.doc_string = ""  # It names the temporary folder.
    path.write_bytes(model.SerializeToString())


def _check_operators(model: onnx.ModelProto) -> None:
    """tf2onnx leaves in the graph what it cannot convert, and ends as if it had succeeded."""
    if unknown := {node.op_type for node in model.graph.node if not node.domain and not onnx.defs.has(node.op_type)}:
        raise ExportError(f"tf2onnx cannot convert {', '.join(sorted(unknown))}")
