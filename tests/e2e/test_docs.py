"""The manual agrees with the programs, and with itself. tests/torch/test_manual.py runs its commands."""

import re
import subprocess
import sys

import pytest
from harness import BIN, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").rglob("*.md"))]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    targets = (link.partition("#") for link in re.findall(r"\]\((?!https:)(.*?)\)", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, _, anchor in targets]


def anchors(page):
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in re.findall("^#+ (.*)", prose(page), re.M)
    }


def test_the_tables_of_flags_are_current():
    subprocess.run([sys.executable, REPOSITORY / "scripts" / "write_flag_tables.py", BIN, "--check"], check=True)


@pytest.mark.parametrize("command", [["quantd"], ["quantctl", "quantize"]])
def test_every_flag_has_a_row(command):
    text = subprocess.check_output([BIN / command[0], *command[1:], "--help"], text=True)
    offered = set(re.findall(r"^(?: {10}|  -[^h], +)(--[\w-]+)", text, re.M))
    assert len(offered) > 30
    assert offered <= {flag for page in PAGES for flag in re.findall(r"^\| `(--[\w-]+)", page.read_text(), re.M)}


def test_every_link_leads_somewhere_and_the_readme_leads_to_every_page():
    found = [(page.name, target, anchor) for page in PAGES for target, anchor in links(page)]
    assert [link for link in found if not link[1].exists() or (link[2] and link[2] not in anchors(link[1]))] == []
    assert set(PAGES[1:]) <= {target for target, _ in links(PAGES[0])}


def test_the_code_names_only_pages_that_exist():
    command = ["git", "grep", "--only-matching", "-h", "-E", r"docs/[a-z/-]+\.md"]
    named = set(subprocess.check_output(command, cwd=REPOSITORY, text=True).split())
    assert [name for name in named if not (REPOSITORY / name).exists()] == []
