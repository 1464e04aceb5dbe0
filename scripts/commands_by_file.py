"""Rewrites compile_commands.json for clang-tidy: one entry for each source file, without GCC's precompiled header."""

import json
import re
import sys
from pathlib import Path


def sources_in(file: str) -> list[str]:
    """A unit of CMake's unity build is a list of includes."""
    return re.findall(r'#include "(.+)"', Path(file).read_text()) if "/Unity/" in file else [file]


def main() -> None:
    entries = []
    for entry in json.load(sys.stdin):
        command = re.sub(r" -include \S*cmake_pch.hxx", "", entry["command"])
        for source in sources_in(entry["file"]):
            entries.append(entry | {"file": source, "command": command.replace(entry["file"], source)})
    json.dump(entries, sys.stdout)


if __name__ == "__main__":
    main()
