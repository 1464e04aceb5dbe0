"""What quantctl sends for arrays and labels that NumPy, safetensors and ONNX wrote."""

import io
import pickle
import struct
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy
from harness import normal, save_inputs_only, unsanitized
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.usefixtures("recorder")

TYPES = ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "?"]


@pytest.mark.parametrize("code", TYPES)
def test_every_type_arrives_unchanged_from_every_format(quantctl, recorder, code):
    save_inputs_only("float[N,3,4] x")
    x = (normal(2, 3, 4) * 50).astype(np.int64).clip(-100, 100).astype(code)
    Path("data/a").mkdir(parents=True)
    Path("data/b").mkdir()
    np.save("data/0.npy", np.asfortranarray(x).astype(x.dtype.newbyteorder(">")))
    np.savez("data/1.npz", x=x)
    np.savez_compressed("data/2.npz", x=np.asfortranarray(x))
    safetensors.numpy.save_file({"x": x}, "data/3.safetensors", metadata={"made": "here"})
    onnx.save_tensor(onnx.numpy_helper.from_array(x, "x"), "data/a/input_0.pb")
    typed = onnx.helper.make_tensor("", onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape, x.ravel())
    onnx.save_tensor(typed, "data/b/input_0.pb")
    quantctl.run("data")
    assert len(recorder.arrays()) == 6
    for sent in recorder.arrays():
        assert_array_equal(sent, x, strict=True)


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_versions(quantctl, recorder, version):
    save_inputs_only("float[N,4] x")
    with Path("x.NPY").open("wb") as file:
        np.lib.format.write_array(file, normal(3, 4), version)
    quantctl.run("x.NPY")
    assert_array_equal(recorder.arrays(), [normal(3, 4)])


def test_fortran_order_across_tiles(quantctl, recorder):
    save_inputs_only("float[N,1,7,190] x")
    x = normal(700, 1, 7, 190)
    np.save("x.npy", np.asfortranarray(x))
    quantctl.run("x.npy")
    assert_array_equal(recorder.arrays(), [x])


@pytest.mark.parametrize("code", ["<U", ">U"])
def test_strings_are_cut_like_numbers(quantctl, recorder, code):
    save_inputs_only("string[1,2] x")
    x = np.array([["a", "naïve"], ["", "日本語"], ["long text", "z"]]).astype(code + "9")
    np.save("x.npy", x)
    quantctl.run("x.npy")
    assert [sent.tolist() for sent in recorder.arrays()] == [[row] for row in x.tolist()]


def test_extra_arrays_are_reported_once_and_never_read(quantctl, recorder):
    save_inputs_only("float[N,4] x")
    Path("data").mkdir()
    for index in range(3):
        np.savez(f"data/{index}.npz", x=normal(1, 4), names=np.array([{}], dtype=object))
    stderr = quantctl.run("data").stderr
    assert stderr.count("ignoring") == 1
    assert 'data/0.npz and 2 more: ignoring "names"' in stderr
    assert [list(batch.inputs) for batch in recorder.request.calibration] == [["x"]] * 3


def test_a_lone_array_needs_no_name(quantctl):
    save_inputs_only("float[N,4] x")
    np.savez("unnamed.npz", normal(1, 4))
    np.savez("named.npz", images=normal(1, 4))
    assert "note" not in quantctl.run("unnamed.npz").stderr
    assert 'using "images" for the input "x"' in quantctl.run("named.npz").stderr


def test_one_file_for_each_input(quantctl, recorder):
    save_inputs_only("float[N,4] x, float[N,2] mask")
    x, mask = normal(3, 4), normal(3, 2)
    for folder in ("npy", "pb/test_data_set_0"):
        Path(folder).mkdir(parents=True)
    np.save("npy/x.npy", x)
    np.save("npy/mask.npy", mask)
    for name, array in {"input_0": x, "input_1": mask, "output_0": x}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(array), f"pb/test_data_set_0/{name}.pb")
    for folder in ("npy", "pb"):
        quantctl.run(folder)
        assert_array_equal(recorder.arrays("x"), [x])
        assert_array_equal(recorder.arrays("mask"), [mask])


def test_an_empty_array_may_stand_beside_others(quantctl, recorder):
    save_inputs_only("float[N,4] x, float[N,PAST,8] cache")
    np.savez("data.npz", x=normal(1, 4), cache=normal(1, 0, 8))
    quantctl.run("data.npz")
    assert recorder.arrays("cache")[0].shape == (1, 0, 8)


def test_many_files_share_a_blob(quantctl, recorder):
    save_inputs_only("float[1,5] x")
    Path("data").mkdir()
    for index in range(1500):
        np.save(f"data/sample{index}.npy", np.full((1, 5), index, np.float32))
    quantctl.run("data")
    assert [sent[0, 0] for sent in recorder.arrays()] == list(range(1500))
    assert len({batch.inputs["x"].content.digest.sha256 for batch in recorder.request.calibration}) == 1


def test_a_large_file_is_spread_over_blobs(quantctl, recorder):
    save_inputs_only("uint8[1,3000001] x, double[1] weight")
    x = np.random.default_rng(0).integers(0, 255, (9, 3_000_001), np.uint8)
    np.savez("data.npz", x=x, weight=np.arange(9.0))
    quantctl.run("data.npz")
    assert np.array_equal(np.concatenate(recorder.arrays()), x)
    assert_array_equal(np.concatenate(recorder.arrays("weight")), np.arange(9.0))
    assert len({batch.inputs["x"].content.digest.sha256 for batch in recorder.request.calibration}) == 2
    assert all(batch.inputs["weight"].offset % 8 == 0 for batch in recorder.request.calibration)
    assert recorder.request.calibration[4].name == "data.npz, sample 4"


@unsanitized
def test_memory_is_flat_at_ten_times_the_samples(quantctl):
    save_inputs_only("float[1,3,128,128] x")
    # A child's peak starts at its parent's size, so the parent must be small.
    measure = "import os, sys; print(os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)[2].ru_maxrss)"
    peaks = []
    for count in (100, 1000):
        np.savez("data.npz", x=np.broadcast_to(normal(3, 128, 128), (count, 3, 128, 128)))
        Path("int8.onnx").unlink(missing_ok=True)
        peaks.append(int(quantctl.run("data.npz", wrapper=[sys.executable, "-S", "-c", measure]).stdout.split()[-1]))
        assert Path("int8.onnx").exists()
    Path("data.npz").unlink()
    assert peaks[1] < 1.1 * peaks[0]


def test_labels_follow_their_samples_past_a_remainder(quantctl, recorder):
    save_inputs_only("float[2,4] x")
    Path("data").mkdir()
    np.save("data/part2.npy", normal(5, 4))
    np.save("data/part10.npy", normal(2, 4))
    np.save("data/labels.npy", np.arange(7.0)[:, None])
    assert "leaving out the last 1" in quantctl.run("data", "--labels", "data/labels.npy").stderr
    assert recorder.labels() == [[0, 1], [2, 3], [5, 6]]


def test_labels_belong_to_the_evaluation_data(quantctl, recorder):
    save_inputs_only("float[N,4] x")
    np.save("calib.npy", normal(5, 4))
    np.save("eval.npy", normal(3, 4))
    np.savetxt("labels.txt", [2, 0, 1], header="label")
    quantctl.run("calib.npy", "--eval", "eval.npy", "--labels", "labels.txt")
    assert (recorder.labels("calibration"), recorder.labels("evaluation")) == ([], [[2, 0, 1]])
    assert quantctl.error("calib.npy", "--labels", "labels.txt").endswith(
        "labels.txt: there are 3 labels for 5 samples"
    )


def test_labels_for_a_model_without_a_batch_axis(quantctl, recorder):
    save_inputs_only("float[3,4] x")
    np.save("x.npy", normal(2, 3, 4))
    np.save("labels.npy", np.uint8([7, 9]))
    quantctl.run("x.npy", "--labels", "labels.npy")
    assert recorder.labels() == [[7], [9]]


def saved(save, *arrays, **named):
    buffer = io.BytesIO()
    save(buffer, *arrays, **named)
    return buffer.getvalue()


def npy_header(shape):
    return saved(np.lib.format.write_array_header_1_0, {"descr": "<f4", "fortran_order": False, "shape": shape})


def archive_claiming(size):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy_header((1, 4)))
        archive.filelist[0].file_size = size
    return buffer.getvalue()


GOOD = np.ones((300, 4), np.float32)
NPZ = saved(np.savez, x=GOOD)
BAD_FILES = [
    ("cut.npy", saved(np.save, GOOD)[:-1], "truncated"),
    ("empty.npy", b"", "truncated"),
    ("twice.npy", saved(np.save, GOOD) * 2, "more than one array"),
    ("objects.npy", saved(np.save, np.array([{}])), "pickled"),
    ("pickle.npy", pickle.dumps(GOOD), "pickle"),
    ("complex.npy", saved(np.save, GOOD.astype(complex)), '"c16" is not supported'),
    ("fields.npy", saved(np.save, np.zeros(2, "f4,i4")), "structured"),
    ("huge.npy", npy_header((2**40, 2**40)), "limit of 16 GiB"),
    ("none.npy", saved(np.save, GOOD[:0]), "no samples"),
    ("shape.npy", saved(np.save, normal(2, 5)), 'input "x" takes [?, 4], but the array has shape [2, 5]'),
    ("cut.npz", NPZ[:-30], "truncated"),
    ("flipped.npz", NPZ[:1000] + b"\1" + NPZ[1001:], "damaged"),
    ("bomb.npz", archive_claiming(2**40), "limit of 64 GiB"),
    ("names.npz", saved(np.savez, a=GOOD, b=GOOD), 'the model takes "x", and this holds "a", "b"'),
    ("cut.safetensors", safetensors.numpy.save({"x": GOOD})[:-1], "truncated"),
    ("header.safetensors", struct.pack("<Q", 2**60), "limit"),
    ("input_0.pb", onnx.numpy_helper.from_array(GOOD).SerializeToString()[:-1], "truncated"),
    ("data.pt", b"PK", "expected a folder, or a .npz"),
]


@pytest.mark.parametrize(("name", "content", "reason"), BAD_FILES, ids=[case[0] for case in BAD_FILES])
def test_a_bad_file_is_refused_by_name(quantctl, name, content, reason):
    save_inputs_only("float[N,4] x")
    Path(name).write_bytes(content)
    place, _, message = quantctl.error(name).removeprefix("quantctl: ").partition(": ")
    assert place == name
    assert reason in message


def test_no_data(quantctl):
    save_inputs_only("float[N,4] x")
    Path("data").mkdir()
    Path("data/.DS_Store").touch()
    assert "data: no data" in quantctl.error("data")
    assert "nowhere: No such file" in quantctl.error("nowhere")
