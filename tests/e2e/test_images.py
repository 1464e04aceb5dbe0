"""What quantctl sends for images, against what Pillow makes of them."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from harness import save_inputs_only
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageOps

pytestmark = pytest.mark.usefixtures("recorder")

BILINEAR = Image.Resampling.BILINEAR


def noise(height=21, width=34, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8))


def save(image, path, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


@pytest.mark.parametrize(
    ("name", "mode", "options"),
    [
        ("a.JPG", "RGB", {}),
        ("a.jpeg", "RGB", {"progressive": True}),
        ("a.jpg", "L", {}),
        ("a.jpg", "CMYK", {}),
        ("png-inside.JPEG", "RGB", {"format": "PNG"}),
        ("a.PNG", "RGBA", {}),
        ("a.png", "LA", {}),
        ("a.png", "1", {}),
        ("a.png", "P", {"transparency": 3}),
    ],
)
def test_kinds_of_image(quantctl, recorder, name, mode, options):
    save_inputs_only("uint8[1,H,W,3] x")
    image = noise().convert(mode)
    if mode in ("RGBA", "LA", "CMYK"):
        image = Image.merge(mode, [*image.split()[:-1], noise(seed=1).convert("L")])
    save(image, name, **options)
    quantctl.run(name)
    assert_allclose(recorder.arrays()[0][0].astype(int), np.asarray(Image.open(name).convert("RGB")), atol=1)


def test_sixteen_bits_scale_to_eight(quantctl, recorder):
    save_inputs_only("uint8[1,1,H,W] x")
    levels = np.arange(256, dtype=np.uint16).reshape(16, 16)
    save(Image.fromarray(levels * 257), "deep.png")
    quantctl.run("deep.png")
    assert_array_equal(recorder.arrays()[0][0, 0], levels)


@pytest.mark.parametrize("extension", ["jpg", "png"])
def test_exif_orientation(quantctl, recorder, extension):
    save_inputs_only("uint8[H,W,3] x")
    paths = [f"data/{orientation}.{extension}" for orientation in range(1, 9)]
    for orientation, path in enumerate(paths, 1):
        exif = Image.Exif()
        exif.endian = "<>"[orientation % 2]
        exif[0x112] = orientation
        save(noise(), path, exif=exif)
    quantctl.run("data")
    for sent, path in zip(recorder.arrays(), paths, strict=True):
        assert_allclose(sent.astype(int), np.asarray(ImageOps.exif_transpose(Image.open(path))), atol=1)


def test_resizing_is_within_one_level_of_pillow(quantctl, recorder):
    save_inputs_only("uint8[1,24,31,3] x")
    images = [noise(*size) for size in [(1, 1), (7, 90), (24, 50), (25, 30), (333, 517), (48, 62)]]
    for index, image in enumerate(images):
        save(image, f"data/{index}.png")
    quantctl.run("data")
    expected = [image.resize((31, 24), BILINEAR) for image in images]
    assert_allclose(np.concatenate(recorder.arrays()).astype(int), expected, atol=1)


@pytest.mark.parametrize("crop", [["--crop", "16"], []])
def test_the_imagenet_recipe(quantctl, recorder, crop):
    save_inputs_only("float[N,3,16,16] x")
    save(noise(50, 73), "a.png")
    quantctl.run("a.png", "--resize", "20", *crop, "--mean", "0.485,0.456,0.406", "--std", "0.229,0.224,0.225")
    pixels = np.asarray(noise(50, 73).resize((29, 20), BILINEAR))[2:18, 6:22]
    expected = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert_allclose(recorder.arrays()[0][0], expected.transpose(2, 0, 1), atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], lambda pixels: pixels / 255),
        (["--pixel-max", "255"], lambda pixels: pixels),
        (["--mean", "127.5", "--std", "127.5"], lambda pixels: pixels / 127.5 - 1),
        (["--bgr", "--mean", "104,117,123"], lambda pixels: pixels[..., ::-1] - [104, 117, 123]),
    ],
)
def test_scaling(quantctl, recorder, flags, expected):
    save_inputs_only("float[N,H,W,3] x")
    save(noise(), "a.png")
    quantctl.run("a.png", *flags)
    assert_allclose(recorder.arrays()[0][0], expected(np.asarray(noise(), float)), atol=1e-5)


def test_a_model_of_one_channel_gets_grey(quantctl, recorder):
    save_inputs_only("float[N,1,H,W] x")
    save(noise(), "a.png")
    quantctl.run("a.png", "--pixel-max", "255")
    assert_allclose(recorder.arrays()[0][0, 0], np.asarray(noise().convert("L")), atol=1)


def test_labels_from_subfolders_among_stray_files(quantctl, recorder):
    save_inputs_only("uint8[2,21,34,3] x")
    for index, name in enumerate(["Zebra/a.png", "cat/a.png", "cat/deep/b.png", "dog/a.png", "dog/b.png"]):
        save(noise(seed=index), f"data/{name}")
    Path("data/cow").mkdir()
    for stray in (".DS_Store", "cat/._a.png", "dog/Thumbs.db", "README.txt"):
        Path("data", stray).write_text("not an image")
    stderr = quantctl.run("data/").stderr
    assert_array_equal(np.concatenate(recorder.arrays()), [noise(seed=index) for index in range(4)])
    assert recorder.labels() == [[0, 1], [1, 3]]
    assert "data/README.txt: skipped" in stderr
    assert "leaving out the last 1" in stderr


def test_numbered_subfolders_are_their_own_classes(quantctl, recorder):
    save_inputs_only("float[N,3,8,8] x")
    for number in (10, 2, 417):
        save(noise(), f"data/{number}/a.jpg")
    quantctl.run("data")
    assert recorder.labels() == [[2], [10], [417]]


def test_labels_by_file_name(quantctl, recorder):
    save_inputs_only("float[N,3,8,8] x")
    for name in "ab":
        save(noise(), f"data/{name}.jpg")
    Path("data/labels.csv").write_text("file;label\r\nb.jpg;7\r\nc.jpg;1\r\na.jpg;5\r\n", "utf-16")
    quantctl.run("data", "--labels", "data/labels.csv")
    assert recorder.labels() == [[5], [7]]


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_a_truncated_image_is_refused(quantctl, name):
    save_inputs_only("float[N,3,8,8] x")
    save(noise(99, 99), name)
    Path(name).write_bytes(Path(name).read_bytes()[:-500])
    assert f"{name}: a truncated or damaged" in quantctl.error(name)


def test_too_many_pixels_are_refused_from_the_header(quantctl):
    save_inputs_only("float[N,3,H,W] x")
    save(noise(1, 3000), "thin.png")
    content = bytearray(Path("thin.png").read_bytes())
    struct.pack_into(">II", content, 16, 60000, 60000)
    struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    Path("huge.png").write_bytes(content)
    assert "huge.png: an image of 60000x60000 is over the limit" in quantctl.error("huge.png")
    assert "thin.png: an image of 512x1536000 is over the limit" in quantctl.error("thin.png", "--resize", "512")


@pytest.mark.parametrize(
    ("inputs", "flags", "message"),
    [
        ("float[N,784] x", [], "no image of 1 or 3 channels"),
        ("float[N,3,8,8] x, float[N] other", [], "images fill one input"),
        ("float[N,3,8,8] x", ["--resize", "9x10"], "takes [?, 3, 8, 8], but the array has shape [1, 3, 9, 10]"),
        ("float[N,3,H,W] x", ["--crop", "30"], "21x34 is too small to crop to 30x30"),
        ("float[N,3,8,8] x", ["--mean", "1,2"], "--mean has 2 values"),
        ("float[N,3,8,8] x", ["--std", "0"], "--std must be above 0"),
        ("uint8[N,3,8,8] x", ["--mean", "1"], "takes integer pixels"),
        ("float[4,3,8,8] x", [], "4 images at a time"),
    ],
)
def test_images_that_cannot_fit(quantctl, inputs, flags, message):
    save_inputs_only(inputs)
    save(noise(), "data/a.png")
    assert message in quantctl.error("data", *flags)
