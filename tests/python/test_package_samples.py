"""What is sent for each form of data. The batches are read back from their blobs."""

import itertools
import tracemalloc
from collections import UserDict

import ml_dtypes
import numpy as np
import pytest
import quantd
import tokenizers
from harness import normal
from quantd._data.batches import spool_batches
from quantd._data.blobs import BlobSet
from quantd._data.onnx_outline import Input
from quantd._data.samples import Samples
from quantd._support.progress import Progress
from quantd.v1 import data_pb2

X, MASK, CLASSES = normal(10, 3), np.arange(20).reshape(10, 2), np.arange(10)
ONE = {"x": (None, 3)}
TWO = {"x": (None, 3), "mask": (None, 2)}


def spool(data, shapes, max_samples=None):
    blobs = BlobSet()
    inputs = [Input(name, shape) for name, shape in shapes.items()]
    return spool_batches(Samples(data), inputs, blobs, Progress(), max_samples, with_labels=True), blobs


def sent(data, shapes, max_samples=None):
    """For each input, and for "labels", the list of its arrays."""
    batches, blobs = spool(data, shapes, max_samples)
    columns = {}
    for batch in batches:
        for name, tensor in [*batch.inputs.items(), *([("labels", batch.labels)] if batch.HasField("labels") else [])]:
            dtype = data_pb2.DataType.Name(tensor.type).removeprefix("DATA_TYPE_").lower()
            content = blobs[tensor.content.digest.sha256].read()
            array = np.frombuffer(content, dtype, int(np.prod(tensor.shape)), tensor.offset)
            columns.setdefault(name, []).append(array.reshape(tensor.shape))
    return columns


def assert_sends(data, shapes, **expected):
    columns = sent(data, shapes)
    assert columns.keys() == expected.keys()
    for name, arrays in columns.items():
        np.testing.assert_array_equal(np.concatenate(arrays), expected[name])


@pytest.mark.parametrize(
    "data",
    [
        X,
        X.astype(np.float64),
        X.astype(">f4"),
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.tolist(),
        list(X),
        [X[:4], X[4:]],
        (X[:5], X[5:]),
        [X[:0], X],
        [(X,)],
        {"x": X},
        [{"image": X, "path": ["a.png"] * 10}],
        [UserDict(x=X)],
    ],
)
def test_forms_of_one_input(data):
    assert_sends(data, ONE, x=X)


@pytest.mark.parametrize(
    "data",
    [
        (X, CLASSES),
        [X, CLASSES],
        [(X, CLASSES)],
        [[X, CLASSES[:, None]]],
        [(X, CLASSES.tolist())],
        [(X, CLASSES.astype(np.float32))],
        [(X, np.eye(10))],
        list(zip(X, np.eye(10), strict=True)),
        [(X, CLASSES, CLASSES + 1)],
        [(row, int(label)) for row, label in zip(X, CLASSES, strict=True)],
        [((X,), CLASSES)],
        ({"x": X}, CLASSES),
        {"x": X, "labels": CLASSES},
        [{"image": X, "label": CLASSES}],
    ],
)
def test_forms_of_labels(data):
    assert_sends(data, ONE, x=X, labels=CLASSES)


def test_a_tuple_is_inputs_first_and_labels_after():
    assert_sends([(X, MASK)], TWO, x=X, mask=MASK)
    assert_sends([{"mask": MASK, "x": X}], TWO, x=X, mask=MASK)
    assert_sends([(X, MASK, CLASSES)], TWO, x=X, mask=MASK, labels=CLASSES)
    assert_sends([((X, MASK), CLASSES)], TWO, x=X, mask=MASK, labels=CLASSES)
    assert_sends([{"x": X, "y": MASK}], {"x": (None, 3), "y": (None, 2)}, x=X, y=MASK)


@pytest.mark.parametrize("targets", [normal(10), normal(10, 4), MASK, CLASSES[:3], ["cat"] * 10, [{"box": X}]])
def test_targets_that_are_not_classes_are_left_out_with_a_note(targets, caplog):
    assert_sends([(X, targets), (X, targets)], ONE, x=np.concatenate([X, X]))
    assert caplog.text.count("ignoring the labels") == 1


def test_keys_that_the_model_lacks_are_noted_and_not_read(caplog):
    assert_sends([{"x": X, "token_type_ids": MASK, "meta": object()}], ONE, x=X)
    assert "ignoring 'token_type_ids', 'meta', which the model does not take" in caplog.text


def test_encodings_of_the_tokenizers_library():
    tokenizer = tokenizers.Tokenizer.from_str(
        '{"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"},'
        ' "model": {"type": "WordLevel", "vocab": {"?": 0, "a": 1, "b": 2}, "unk_token": "?"}}'
    ).compile()
    columns = sent(map(tokenizer.encode, ["a b", "b a b"]), {"input_ids": (None, None), "attention_mask": (None, None)})
    assert [array.tolist() for array in columns["input_ids"]] == [[[1, 2]], [[2, 1, 2]]]
    assert [array.tolist() for array in columns["attention_mask"]] == [[[1, 1]], [[1, 1, 1]]]


def test_bfloat16_and_files():
    narrow = X.astype(ml_dtypes.bfloat16)
    assert_sends(narrow, ONE, x=narrow.astype(np.float32))
    np.save("x.npy", X)
    np.savez("both.npz", x=X, mask=MASK)
    assert_sends("x.npy", ONE, x=X)
    assert_sends("both.npz", TWO, x=X, mask=MASK)


def test_strings():
    (batch,), blobs = spool(np.array(["é", "ab"]), {"text": (None,)})
    assert batch.inputs["text"].type == data_pb2.DATA_TYPE_STRING
    assert [blob.read() for blob in blobs.values()] == [b"\2\0\0\0\xc3\xa9\2\0\0\0ab"]


@pytest.mark.parametrize("seed", range(20))
def test_batches_of_any_size_are_regrouped_to_a_fixed_one(seed, caplog):
    random = np.random.default_rng(seed)
    fixed, sizes = int(random.integers(1, 6)), random.integers(1, 9, 8)
    rows = np.arange(sizes.sum())
    buffer = np.empty((8, 3), np.float32)

    def loader():  # It fills the same memory for each batch.
        for part in np.split(rows, sizes.cumsum()[:-1]):
            buffer[: len(part)] = part[:, None]
            yield {"x": buffer[: len(part)], "mask": part[:, None], "rate": 16000, "labels": part}

    columns = sent(loader(), {"x": (fixed, 3), "mask": (None, 1), "rate": ()})
    assert {array.shape for array in columns["x"]} == {(fixed, 3)}
    assert {int(rate) for rate in columns["rate"]} == {16000}
    labels = np.concatenate(columns["labels"])
    np.testing.assert_array_equal(labels, rows[: len(rows) - len(rows) % fixed])
    np.testing.assert_array_equal(np.concatenate(columns["x"])[:, 0], labels)
    np.testing.assert_array_equal(np.concatenate(columns["mask"])[:, 0], labels)
    assert ("leaving out" in caplog.text) == (len(rows) % fixed > 0)


def test_axes_are_added_and_removed():
    assert_sends(list(X), {"x": (5, 3)}, x=X)
    assert_sends((X.reshape(10, 1, 3), CLASSES), {"x": (1, 3)}, x=X, labels=CLASSES)
    assert_sends([(X.reshape(5, 2, 3), CLASSES)], {"x": (2, 3)}, x=X, labels=CLASSES)
    without_batch_axis = sent([(X, CLASSES)], {"x": (3,)})
    np.testing.assert_array_equal(without_batch_axis["x"], X)
    np.testing.assert_array_equal(np.concatenate(without_batch_axis["labels"]), CLASSES)


@pytest.mark.parametrize(("rows", "sizes"), [(None, [10, 10, 5]), (1, [1] * 25), (10, [10, 10, 10])])
def test_max_samples_bounds_endless_data_and_reads_no_further(rows, sizes):
    counter = itertools.count()
    endless = ((X, CLASSES) for _ in counter)
    columns = sent(endless, {"x": (rows, 3)}, max_samples=25)
    assert [len(array) for array in columns["x"]] == [len(array) for array in columns["labels"]] == sizes
    assert next(counter) == 3
    assert next(endless), "the user's generator was closed"


def test_data_is_never_all_in_memory():
    big = np.broadcast_to(np.float32(1), (64, 1 << 18))
    tracemalloc.start()
    try:
        for data in big, (np.ones((1, 1 << 18), np.float32) for _ in range(64)):
            _, blobs = spool(data, {"x": (None, 1 << 18)})
            assert max(blob.size for blob in blobs.values()) >= 16 << 20
        assert tracemalloc.get_traced_memory()[1] < 8 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "shapes", "message"),
    [
        ([], ONE, "calib has no samples"),
        (iter([]), ONE, "a generator can be read only once"),
        (X[:0], ONE, "calib has no samples"),
        (X, {"x": (16, 3)}, "only 10 samples, too few for the model's fixed batch size"),
        ([X, MASK.T], ONE, r"calib\[1\]: input 'x' takes \[\?, 3\], but the array has shape \[2, 10\]"),
        (normal(2, 8, 8, 3), {"x": (1, 3, 8, 8)}, "the model takes channels first"),
        ([X], TWO, "the model takes 'x', 'mask', and this holds 1 array"),
        ({"x": X}, TWO, "no array for the input 'mask'"),
        ({"x": X, "mask": MASK[:4]}, {"x": (1, 3), "mask": (1, 2)}, "the numbers of samples differ"),
        ({"x": [[1, 2], [3]]}, ONE, "'x': .* pad them"),
        ({"x": None}, ONE, "expected an array of numbers or strings"),
        (X.astype(complex), ONE, "complex128 are not supported"),
        ([None], ONE, "expected an array, a dict or a tuple"),
        (7, ONE, "expected an array, a dict or an iterable"),
        ("photos", ONE, "not a .npy or .npz file"),
        ("absent.npz", ONE, "cannot read absent.npz"),
    ],
)
def test_bad_data_is_refused_with_its_cause(data, shapes, message):
    with pytest.raises(quantd.InvalidInputError, match=message):
        spool(data, shapes)
