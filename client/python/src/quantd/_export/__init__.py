"""Turns the frameworks' models into ONNX."""

from collections.abc import Mapping, Sequence

DynamicAxes = Mapping[str, Sequence[int]]
