"""Fills the manual's tables of flags from the programs' --help.

A table stands between "<!-- flags of COMMAND: GROUP, GROUP -->" and "<!-- end -->".
"""

import argparse
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

DOCS = Path(__file__).resolve().parents[1] / "docs"
TABLE = re.compile(r"(<!-- flags of (.+?): (.+) -->\n)(?:.*\n)*?(<!-- end -->)")
HELP_COLUMN = 30


@dataclass
class Flag:
    usage: str
    help: str

    def cells(self) -> list[str]:
        usage = re.sub(r"^-\w, +| \[true\|false\]| Needs: .*| REQUIRED", "", self.usage.strip())
        parts = re.fullmatch(r"(.+?)(?: \[(.*)\])?(?: \(Env:(\w+)\))?", usage.strip())
        words = re.fullmatch(r"(.*?)(?: \(default: (.*)\))?( \[per layer\])?", self.help.strip())
        assert parts and words, self
        name, _, value = parts[1].partition(" ")
        meaning = re.sub(r"--[a-z][\w-]*|\b[A-Z]+_[A-Z_*]+|'\w+<=[\d.]+'", r"`\g<0>`", words[1])
        if choices := re.fullmatch(r"[a-z]\w*(\|\w+){2,}", value):  # Too wide for the first column.
            value, meaning = "", f"{meaning}. One of " + ", ".join(f"`{each}`" for each in choices[0].split("|"))
        flag = f"`{name}{' ' * bool(value)}{value}`" + " ¹" * bool(words[3])
        return [flag, meaning, parts[2] or words[2] or "", f"`{parts[3]}`" if parts[3] else ""]


def flags_by_group(command: list[str]) -> dict[str, list[Flag]]:
    groups: dict[str, list[Flag]] = {}
    flags: list[Flag] = []
    for line in subprocess.check_output([*command, "--help"], text=True).splitlines():
        if re.fullmatch(r"\S.*:", line):
            flags = groups[line[:-1]] = []
        elif line.startswith(" " * HELP_COLUMN):
            flags[-1].help += " " + line.strip()
        elif line.endswith(" "):  # The usage is too long for the help to start beside it.
            flags.append(Flag(line, ""))
        elif line.startswith(" "):
            flags.append(Flag(line[:HELP_COLUMN], line[HELP_COLUMN:]))
    return groups


def table(groups: list[tuple[str, list[Flag]]]) -> str:
    rows = [["Flag", "Meaning", "Default", "Variable"]]
    for title, flags in groups:
        if len(groups) > 2:
            rows.append([f"**{title}**", "", "", ""])
        rows += [flag.cells() for flag in flags if "--help" not in flag.usage]
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in zip(*columns, strict=True)]
    return "\n".join([lines[0], "|---" * len(columns) + "|", *lines[1:], ""]).replace("  |", " |")


def filled(page: str, programs: Path) -> str:
    def fill(found: re.Match[str]) -> str:
        program, *words = found[2].split()
        groups = flags_by_group([str(programs / program), *words])
        return found[1] + table([(title, groups[title]) for title in found[3].split(", ")]) + found[4]

    return TABLE.sub(fill, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", type=Path, help="the folder with quantd and quantctl")
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a table is out of date")
    arguments = parser.parse_args()
    for path in DOCS.rglob("*.md"):
        old = path.read_text("utf-8")
        new = filled(old, arguments.programs)
        if new != old and arguments.check:
            raise SystemExit(f"{path.name} is out of date; run ./dev docs")
        if new != old:
            path.write_text(new, "utf-8")


if __name__ == "__main__":
    main()
