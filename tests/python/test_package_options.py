"""The keywords against options.proto and quantctl."""

import re
import subprocess
import typing

import numpy as np
import pytest
import quantd
from harness import BIN, REPOSITORY
from quantd._options import options_message
from quantd.v1 import options_pb2

FIELDS = options_pb2.Options.DESCRIPTOR.fields_by_name


def flags_of(command):
    text = subprocess.run([BIN / "quantctl", command, "--help"], capture_output=True, text=True, check=True).stdout
    return {flag.replace("-", "_") for flag in re.findall(r"^\s+(?:-\w,\s+)?--([\w-]+)", text, re.MULTILINE)}


def test_the_keywords_are_the_fields_and_the_flags():
    assert set(quantd.Options.__annotations__) == set(FIELDS)
    assert set(FIELDS) - flags_of("quantize") == {"overrides"}
    assert set(quantd.CompareOptions.__annotations__) == flags_of("compare") & set(FIELDS)
    per_layer = re.findall(r"`--([\w-]+)[^`]*` ¹", (REPOSITORY / "docs/reference/options.md").read_text())
    assert set(quantd.LayerOptions.__annotations__) == {flag.replace("-", "_") for flag in per_layer}


@pytest.mark.parametrize("name", [name for name, field in FIELDS.items() if not field.message_type])
def test_each_keyword_has_its_fields_type(name):
    field, annotation = FIELDS[name], quantd.Options.__annotations__[name]
    if not field.enum_type:
        expected = {field.TYPE_BOOL: bool, field.TYPE_DOUBLE: float, field.TYPE_STRING: str}.get(field.type, int)
        assert expected in (annotation, *typing.get_args(annotation))
        assert getattr(options_message({name: expected(1)}), name) == expected(1)
        return
    numbers = {getattr(options_message({name: word}), name) for word in typing.get_args(annotation)}
    assert len(numbers) == len(typing.get_args(annotation))
    if field.enum_type.name != "DataType":  # Of those, an option takes only a few.
        assert numbers == set(field.enum_type.values_by_number) - {0} - (
            {options_pb2.PRECISION_PREQUANTIZED} if name == "precision" else set()
        )


def test_values_are_written_as_the_flags_take_them():
    given = {
        "target": "x86-vnni",
        "min_sqnr": "off",
        "exclude": "a,b",
        "debug_enabled_ops": "Conv, Add",
        "skip_conv_layers": [],
        "nbit_weight": np.int64(4),
        "max_drop": None,
        "max_size": np.int64(83_000_000),
        "require": "kl<=0.05",
        "overrides": {"b*": {"precision": "float"}, "a": {"nbit_weight": 2}},
    }
    assert options_message(given) == options_pb2.Options(
        target="TARGET_X86_VNNI",
        min_sqnr_off=True,
        exclude={"values": ["a,b"]},
        debug_enabled_ops={"values": ["Conv", "Add"]},
        skip_conv_layers={},
        nbit_weight=4,
        max_size="83000000",
        require={"values": ["kl<=0.05"]},
        overrides=[
            {"nodes": "b*", "options": {"precision": "PRECISION_FLOAT"}},
            {"nodes": "a", "options": {"nbit_weight": 2}},
        ],
    )


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"min_snqr": 30}, TypeError, "there is no option 'min_snqr'; did you mean 'min_sqnr'"),
        ({"overrides": {"a": {"preset": "fast"}}}, TypeError, "'preset' does not apply here"),
        ({"target": "gpu"}, quantd.InvalidInputError, "target: expected one of x86, x86_vnni"),
        ({"min_sqnr": "high"}, quantd.InvalidInputError, 'min_sqnr: expected a number or "off"'),
        ({"min_sqnr": float("nan")}, quantd.InvalidInputError, "min_sqnr: expected a number"),
        ({"min_sqnr": False}, quantd.InvalidInputError, "min_sqnr: expected a number"),
        ({"min_sqnr": 40, "min_sqnr_off": True}, quantd.InvalidInputError, "only one of"),
        ({"nbit_weight": 4.5}, quantd.InvalidInputError, "nbit_weight: expected a whole number"),
        ({"nbit_weight": -1}, quantd.InvalidInputError, "nbit_weight: .*range"),
        ({"max_size": 0.2}, quantd.InvalidInputError, "max_size: expected a whole number of bytes"),
        ({"smooth": "false"}, quantd.InvalidInputError, "smooth: expected True or False"),
        ({"overrides": ["a"]}, quantd.InvalidInputError, "overrides: expected a dict"),
        ({"max_samples": 0}, quantd.InvalidInputError, "max_samples: expected"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(options, error, message):
    with pytest.raises(error, match=message):
        quantd.quantize("absent.onnx", **options)
