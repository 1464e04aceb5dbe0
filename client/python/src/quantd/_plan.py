"""Plans, in the format that quantctl reads and writes."""

from __future__ import annotations

from dataclasses import dataclass
from json import detect_encoding
from pathlib import Path

from google.protobuf import json_format

from quantd._errors import InvalidInputError
from quantd._support.output import StrPath, write_files
from quantd.v1 import plan_pb2


@dataclass(frozen=True, repr=False)
class Plan:
    """Every decision that turned a float model into a quantized one. Give it as `plan=` to apply it again."""

    json: str
    """The Plan message as JSON."""
    weights: bytes | None = None
    """Its file of refined weights, if the plan has any."""

    def __repr__(self) -> str:
        return f"<quantd.Plan {'with' if self.weights else 'without'} refined weights>"

    @classmethod
    def load(cls, path: StrPath) -> Plan:
        """Reads a plan, and PATH.weights if there is one."""
        side_file = _side_file(path)
        try:
            text = Path(path).read_bytes()
            # A broken link is an error, not a plan without weights.
            weights = side_file.read_bytes() if side_file.exists() or side_file.is_symlink() else None
        except OSError as error:
            raise InvalidInputError(f"{error.filename}: {error.strerror}") from error
        return cls(text.decode(detect_encoding(text), "replace"), weights)

    def save(self, path: StrPath) -> None:
        """Writes the plan, and PATH.weights if it has refined weights."""
        side_files = {} if self.weights is None else {_side_file(path): [self.weights]}
        write_files({**side_files, Path(path): [self.json.encode()]}, stale=[_side_file(path)])

    @classmethod
    def from_message(cls, message: plan_pb2.Plan, weights: bytes | None = None) -> Plan:
        return cls(json_format.MessageToJson(message, preserving_proto_field_name=True), weights)

    def to_message(self) -> plan_pb2.Plan:
        """A copy to read, or to edit and give to `from_message`."""
        try:
            return json_format.Parse(self.json, plan_pb2.Plan())
        except json_format.ParseError as error:
            raise InvalidInputError(f"not a valid plan: {error}") from None


def _side_file(path: StrPath) -> Path:
    return Path(f"{Path(path)}.weights")
