"""Saves a Keras or TensorFlow model as a SavedModel, for another process to convert."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from quantd._data.arrays import is_instance, to_numpy
from quantd._data.items import LABEL_NAMES, parse_item
from quantd._data.samples import Samples
from quantd._errors import ExportError, InvalidInputError, QuantdError
from quantd._export.process import ExportProcess
from quantd._model import Model
from quantd._support.progress import Progress


def snapshot_tensorflow(model: Any, samples: Samples | None, copy: bool) -> Callable[[Progress], Model]:
    process = ExportProcess()
    saved = process.folder / "saved"
    is_path = isinstance(model, str | os.PathLike)
    name = str(model) if is_path else getattr(model, "name", type(model).__name__)
    order: list[str] = []
    try:
        if is_path and copy:
            shutil.copytree(model, saved)
        elif is_path:
            saved.symlink_to(Path(model).absolute())
        else:
            order = _save(model, samples, saved)
    except Exception as error:  # Tracing runs the user's code.
        process.discard()
        if isinstance(error, QuantdError):
            raise
        raise ExportError(f"TensorFlow cannot save {name}: {error}") from error
    return process.start("quantd._export.tensorflow_export", order, name)


def _save(model: Any, samples: Samples | None, path: Path) -> list[str]:
    """Gives the names of the inputs and outputs in their order, which a signature does not keep."""
    import tensorflow as tf

    if getattr(model, "signatures", None):
        tf.saved_model.save(model, str(path), signatures=dict(model.signatures))
        return []
    is_keras = is_instance(model, "keras", "Layer") or is_instance(model, "tf_keras", "Model")
    structure = _declared_inputs(model) or _inputs_of_batch(samples)
    specs = tf.nest.flatten(structure)
    order = [spec.name for spec in (structure.values() if isinstance(structure, dict) else specs)]
    output_names: list[str] = []

    def serve(*tensors: Any) -> dict[str, Any]:
        inputs = tf.nest.pack_sequence_as(structure, list(tensors))
        outputs = _name_outputs(model(inputs, training=False) if is_keras else model(inputs), model)
        output_names[:] = outputs
        return outputs

    function = tf.function(serve, input_signature=specs).get_concrete_function()
    # A Keras 3 model does not show TensorFlow all its variables.
    root = tf.Module()
    root.model, root.captured = model, list(function.variables)
    tf.saved_model.save(root, str(path), signatures=function)
    return order + output_names


def _declared_inputs(model: Any) -> Any:
    """The TensorSpecs of a functional or sequential model. The batch axis is as the model has it."""
    import tensorflow as tf

    def spec(tensor: Any, name: str) -> Any:
        return tf.TensorSpec(tensor.shape, tensor.dtype, name)

    inputs = getattr(model, "inputs", None)
    if not inputs:
        return None
    if len(inputs) == 1 and not isinstance(getattr(model, "input", None), Mapping):
        return spec(inputs[0], inputs[0].name)
    if isinstance(model.input, Mapping):
        return {key: spec(tensor, key) for key, tensor in model.input.items()}
    return tf.nest.map_structure(lambda tensor: spec(tensor, tensor.name), model.input)


def _inputs_of_batch(samples: Samples | None) -> Any:
    """As Keras reads data: the first member of a tuple is the input."""
    import tensorflow as tf

    if samples is None:
        raise InvalidInputError("this model declares no inputs, so it is exported with a batch of samples: give some")

    def spec(value: Any, name: str) -> Any:
        array = to_numpy(value)
        dtype = tf.float32 if array.dtype.kind == "f" else tf.as_dtype(array.dtype)
        is_tokens = array.ndim == 2 and array.dtype.kind in "biu"
        return tf.TensorSpec([None, None] if is_tokens else [None, *array.shape[1:]][: array.ndim], dtype, name)

    item = parse_item(samples.first_batch())
    if isinstance(item.inputs, dict):
        return {key: spec(value, key) for key, value in item.inputs.items() if key not in LABEL_NAMES}
    if item.is_flat or len(item.inputs) == 1:
        return spec(item.inputs[0], "input")
    return [spec(value, f"input_{index}") for index, value in enumerate(item.inputs)]


def _name_outputs(outputs: Any, model: Any) -> dict[str, Any]:
    import tensorflow as tf

    if isinstance(outputs, Mapping) and all(map(tf.is_tensor, outputs.values())):
        return dict(outputs)
    tensors = tf.nest.flatten(outputs)
    names = list(getattr(model, "output_names", None) or ())
    if len(set(names)) != len(tensors):
        names = [f"output_{index}" for index in range(len(tensors))] if len(tensors) > 1 else ["output"]
    return dict(zip(names, tensors, strict=True))
