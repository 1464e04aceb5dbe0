"""Words and names in messages."""

import re
from collections.abc import Iterable

from google.protobuf.descriptor import EnumDescriptor


def enum_word(enum: EnumDescriptor, number: int) -> str:
    """Such as "x86_vnni" for TARGET_X86_VNNI. A value that only a newer server knows is given as its number."""
    if number not in enum.values_by_number:
        return str(number)
    prefix = enum.values[0].name.removesuffix("UNSPECIFIED")
    return enum.values_by_number[number].name.removeprefix(prefix).lower()


def printable(text: str) -> str:
    """Escapes what would steer a terminal, and the bytes of a file name that are not UTF-8."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: f"\\u{ord(found[0]):04x}", text)


def name_list(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "nothing"
