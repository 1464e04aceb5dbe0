"""The rule of tests/conftest.py."""

import os
import shutil
import subprocess
import sys

import pytest
from harness import REPOSITORY

WAYS = {
    "test_mark.py": "@pytest.mark.skipif(True, reason='lacking')\ndef test(): pass",
    "test_call.py": "def test(): pytest.skip('lacking')",
    "test_xfail.py": "@pytest.mark.xfail(reason='lacking')\ndef test(): assert False",
    "test_module.py": "pytest.importorskip('lacking')",
    "test_runs.py": "def test(): pass",
}


@pytest.mark.parametrize(
    ("ci", "status", "summary"),
    [("true", 1, "2 failed, 1 passed, 2 errors"), ("", 0, "1 passed, 3 skipped, 1 xfailed")],
)
def test_every_way_to_skip_fails_in_ci_only(tmp_path, ci, status, summary):
    shutil.copy(REPOSITORY / "tests" / "conftest.py", tmp_path)
    for name, text in WAYS.items():
        (tmp_path / name).write_text(f"import pytest\n{text}\n")
    command = [sys.executable, "-m", "pytest", "-q", "--continue-on-collection-errors"]
    result = subprocess.run(command, cwd=tmp_path, env=os.environ | {"CI": ci}, capture_output=True, text=True)
    assert summary in result.stdout
    assert result.returncode == status
