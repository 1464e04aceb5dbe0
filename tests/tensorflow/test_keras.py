"""Keras models and SavedModels through the package, against TensorFlow itself in ONNX Runtime."""

import shutil
from pathlib import Path

import keras
import numpy as np
import onnxruntime
import pytest
import quantd
import tensorflow as tf
from harness import normal, sqnr_db
from quantd._export.tensorflow_export import convert

FAST = {"preset": "fast", "repeat": 0}
IMAGES, CLASSES = normal(70, 8, 8, 3), np.arange(70) % 10


def network():
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Conv2D(16, 3), keras.layers.BatchNormalization(), keras.layers.ReLU()]
    layers += [keras.layers.Dropout(0.5), keras.layers.Flatten(), keras.layers.Dense(10, name="scores")]
    return keras.Sequential([keras.Input((8, 8, 3), name="image"), *layers])


def run(model, *inputs):
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    outputs = session.run(None, dict(zip([port.name for port in session.get_inputs()], inputs, strict=True)))
    return dict(zip([port.name for port in session.get_outputs()], outputs, strict=True))


def test_submit_takes_a_keras_model_as_it_is_and_an_endless_dataset(server):
    model = network()
    expected = model(IMAGES).numpy()
    data = tf.data.Dataset.from_tensor_slices((IMAGES, tf.one_hot(CLASSES, 10))).batch(32).repeat()
    with quantd.Client(server) as client:
        job = client.submit(model, data, max_samples=64, **FAST)
        model.set_weights([weights * 0 for weights in model.get_weights()])
        result = job.result()
    assert result.report.samples.calibration + result.report.accuracy.labelled_samples == 64
    assert [port.name for port in result.model.to_onnx().graph.input] == ["image"]
    (scores,) = run(result.model.to_bytes(), IMAGES).values()
    assert sqnr_db(expected, scores) > 25


def test_inputs_and_outputs_keep_their_order(server):
    z, a = keras.Input((16,), name="z"), keras.Input((16,), name="a")
    hidden = keras.layers.Dense(32)(z) - keras.layers.Dense(32)(a)
    model = keras.Model([z, a], [keras.layers.Dense(4, name=name)(hidden) for name in ("second", "first")])
    inputs = normal(32, 16), normal(32, 16, seed=1) * 3
    data = tf.data.Dataset.from_tensor_slices((inputs, CLASSES[:32] % 4)).batch(8)
    outputs = run(quantd.quantize(model, data, server=server, **FAST).model.to_bytes(), *inputs)
    assert list(outputs) == ["second", "first"]
    for expected, actual in zip(model(list(inputs)), outputs.values(), strict=True):
        assert sqnr_db(expected.numpy(), actual) > 25


def test_a_subclassed_model_takes_its_inputs_from_the_first_batch():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.embed = keras.layers.Embedding(10, 4)

        def call(self, inputs):
            return {"sum": keras.ops.sum(self.embed(inputs["ids"]), axis=1) + inputs["bias"]}

    model, ids, bias = Net(), CLASSES.reshape(7, 10), normal(7, 4)
    with pytest.raises(quantd.InvalidInputError, match="declares no inputs"):
        quantd.export(model)
    exported = quantd.export(model, {"ids": ids, "bias": bias.astype(np.float64), "labels": CLASSES[:7]})
    shorter = {"ids": ids[:2, :3], "bias": bias[:2]}
    np.testing.assert_allclose(run(exported.to_bytes(), *shorter.values())["sum"], model(shorter)["sum"], atol=1e-6)


def test_a_saved_model_on_disk_or_loaded(server):
    model = network()
    model.export("saved", verbose=False)
    for saved in Path("saved"), tf.saved_model.load("saved"):
        result = quantd.quantize(saved, tf.cast(IMAGES, tf.bfloat16), server=server, **FAST)
        (scores,) = run(result.model.to_bytes(), IMAGES).values()
        assert sqnr_db(model(IMAGES).numpy(), scores) > 25
    assert Path("saved/saved_model.pb").exists()


def test_the_weights_of_a_large_model_go_into_side_files(monkeypatch):
    monkeypatch.setattr("sys.argv", ["convert"])
    model = network()
    model.export("large/saved", verbose=False)
    convert(Path("large"), large_bytes=0)
    shutil.rmtree("large/saved")
    exported = quantd.export("large/model.onnx")
    with pytest.raises(quantd.InvalidInputError, match="side files"):
        exported.to_bytes()
    exported.save("copy/model.onnx")
    np.testing.assert_allclose(*run("copy/model.onnx", IMAGES).values(), model(IMAGES), atol=1e-4)


def test_an_operator_that_onnx_lacks_is_named():
    class Special(tf.Module):
        def __call__(self, x):
            return tf.math.lgamma(x)

    with pytest.raises(quantd.ExportError, match=r"^tf2onnx cannot convert Lgamma$"):
        quantd.export(Special(), IMAGES)
