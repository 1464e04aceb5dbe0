"""How flags and config files become the request's options."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from google.protobuf import json_format
from harness import classifier, normal


@pytest.fixture(autouse=True)
def files(quantctl, recorder):
    onnx.save(classifier(), "model.onnx")
    np.save("x.npy", normal(4, 3, 8, 8))


@pytest.fixture
def sent(quantctl, recorder):
    """The options that the server gets for some flags."""

    def run(*flags):
        quantctl.command("quantize", "-o", "int8.onnx", *flags, "model.onnx")
        return json_format.MessageToDict(recorder.request.options, preserving_proto_field_name=True)

    return run


def test_every_option_has_a_flag(sent):
    from quantd.v1.options_pb2 import Options

    for field in Options.DESCRIPTOR.fields:
        flag = "--" + field.name.replace("_", "-")
        if field.name == "overrides":
            words, value = ["--override", "a", "fallback=true"], [{"nodes": "a", "options": {"fallback": True}}]
        elif field.enum_type:
            value = field.enum_type.values[-1].name
            words = [flag, value.removeprefix(field.enum_type.values[0].name.removesuffix("UNSPECIFIED")).lower()]
        elif field.message_type:
            words, value = [flag, "3"], {"values": ["3" if field.message_type.name == "StringList" else 3]}
        elif field.type == field.TYPE_STRING:
            words, value = [flag, "3"], "3"
        else:
            words, value = ([flag], True) if field.type == field.TYPE_BOOL else ([flag, "3"], 3)
        assert sent(*words) == {field.name: value}


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ([], {}),
        (["--target", "x86-vnni"], {"target": "TARGET_X86_VNNI"}),
        (["--rounding=TONEAREST"], {"rounding": "ROUNDING_TONEAREST"}),
        (["--symmetric=false"], {"symmetric": False}),
        (["--symmetric", "False"], {"symmetric": False}),
        (["--symmetric", "true"], {"symmetric": True}),
        (["--symmetric", "--no-symmetric"], {"symmetric": False}),
        (["--skip-conv-layers", ""], {"skip_conv_layers": {}}),
        (["--skip-conv-layers="], {"skip_conv_layers": {}}),
        (["--skip-conv-layers", "0, 3", "--skip-conv-layers", "5"], {"skip_conv_layers": {"values": [0, 3, 5]}}),
        (["--debug-enabled-ops", "nn.conv2d,add"], {"debug_enabled_ops": {"values": ["nn.conv2d", "add"]}}),
        (["--exclude", "a,b", "--exclude", "[c]", "--exclude", "{}"], {"exclude": {"values": ["a,b", "[c]", "{}"]}}),
        (["--err-rate", "-1", "--calibrate-chunk-by", "-1"], {"err_rate": -1, "calibrate_chunk_by": -1}),
        (["--require", "kl<=0.05", "--require", "cosine>=0.9"], {"require": {"values": ["kl<=0.05", "cosine>=0.9"]}}),
        (["--max-size", "20%"], {"max_size": "20%"}),
        (["--nbit-input", "99"], {"nbit_input": 99}),
        (["--calib", "random"], {"random_batches": 5}),
        (["--calib", "random", "--random-batches", "2"], {"random_batches": 2}),
        (
            ["--override", "[a],b=c", "nbit_weight=4, per-channel=false", "--override", "-x", "precision=float"],
            {
                "overrides": [
                    {"nodes": "[a],b=c", "options": {"nbit_weight": 4, "per_channel": False}},
                    {"nodes": "-x", "options": {"precision": "PRECISION_FLOAT"}},
                ]
            },
        ),
    ],
)
def test_flag_syntax(sent, flags, options):
    assert sent(*flags) == options


def test_a_config_file_takes_short_words_and_protobufs_json_alike(sent):
    overrides = [{"nodes": "a*", "options": {"precision": "weights-only"}}]
    short = {"target": "arm64", "skip_conv_layers": [], "exclude": ["a,b"], "atol": 0.1, "overrides": overrides}
    Path("short.json").write_text(json.dumps(short | {"repeat": None}), "utf-16")
    expected = {
        "target": "TARGET_ARM64",
        "skip_conv_layers": {},
        "exclude": {"values": ["a,b"]},
        "atol": 0.1,
        "overrides": [{"nodes": "a*", "options": {"precision": "PRECISION_WEIGHTS_ONLY"}}],
    }
    Path("long.json").write_text(json.dumps(expected | {"target": 3}).replace("skip_conv_layers", "skipConvLayers"))
    assert sent("--config", "short.json") == sent("--config", "long.json") == expected


def test_a_config_file_takes_requirements_and_a_size_in_bytes(sent):
    Path("config.json").write_text(json.dumps({"require": ["kl<=0.05", "cosine>=0.9"], "max_size": 8_300_000_000}))
    expected = {"require": {"values": ["kl<=0.05", "cosine>=0.9"]}, "max_size": "8300000000"}
    assert sent("--config", "config.json") == expected


def test_compare_takes_the_task_and_requirements_before_its_models(quantctl, recorder):
    flags = ["--task", "ranking", "--task-outputs", "a,b", "--require", "kl<=1"]
    quantctl.command("compare", *flags, "model.onnx", "model.onnx", "--eval", "x.npy")
    assert json_format.MessageToDict(recorder.request.options) == {
        "task": "TASK_RANKING",
        "taskOutputs": {"values": ["a", "b"]},
        "require": {"values": ["kl<=1"]},
    }


def test_flags_win_over_the_config_file_and_add_to_its_overrides(sent):
    config = {"min_sqnr": 30, "repeat": 2, "exclude": ["old"], "overrides": [{"nodes": "a"}]}
    Path("config.json").write_text(json.dumps(config), "utf-8-sig")
    assert sent(
        "--min-sqnr", "off", "--exclude", "new", "--override", "b", "nbit_input=4", "--config", "config.json"
    ) == {
        "min_sqnr_off": True,
        "repeat": 2,
        "exclude": {"values": ["new"]},
        "overrides": [{"nodes": "a"}, {"nodes": "b", "options": {"nbit_input": 4}}],
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target", "gpu"], "--target: expected one of x86, x86_vnni"),
        (["--min-sqnr", "nan"], "--min-sqnr: expected a number"),
        (["--nbit-input", "-1"], "--nbit-input: expected a whole number from 0"),
        (["--nbit-input", ""], "--nbit-input: expected a whole number"),
        (["--symmetric=perhaps"], "expected true or false"),
        (["--skip-conv-layers", "0,,1"], "--skip-conv-layers: expected a whole number"),
        (["--exclude", ""], "--exclude: expected a name"),
        (["--exclude", b"\xff"], "UTF-8"),
        (["--override", "a"], "--override"),
        (["--override", "a", "4"], "expected OPTION=VALUE"),
        (["--override", "a", "bits=4"], 'there is no option "bits"'),
        (["--override", "a", "overrides=b"], "cannot be given as text"),
    ],
)
def test_bad_flags(quantctl, flags, message):
    assert message in quantctl.error("x.npy", *flags)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('{"min_snr": 3}', 'there is no option "min_snr"'),
        ('{"nbit_input": 2.5}', "nbit_input: expected a whole number"),
        ('{"nbit_input": [2]}', "expected a single value"),
        ('{"min_sqnr": 3, "minSqnrOff": true}', "given twice"),
        ('{"repeat": 3, "repeat": 4}', "repeat"),
        ('{"overrides": [{"node": "a"}]}', "overrides: expected a list of"),
        ("[]", "config.json: "),
        ('{"repeat": ', "config.json: "),
    ],
)
def test_bad_config_files(quantctl, config, message):
    Path("config.json").write_text(config)
    assert message in quantctl.error("x.npy", "--config", "config.json")


def test_random_is_a_word_and_not_a_path(quantctl, recorder):
    Path("random").mkdir()
    Path("x.npy").rename("random/x.npy")
    quantctl.run("random")
    assert not recorder.request.calibration
    quantctl.run("./random")
    assert recorder.request.calibration
    assert not recorder.request.options.HasField("random_batches")
    assert "--labels needs" in quantctl.error("random", "--labels", "labels.txt")
