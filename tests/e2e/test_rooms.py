"""The lint that keeps the engine's rooms in order."""

import shutil
import subprocess

import pytest
from harness import REPOSITORY


@pytest.mark.parametrize(
    ("file", "line", "complaint"),
    [
        ("plan/new.cc", '#include "engine/network/layers.h"', None),
        ("network/new.cc", '#include "engine/plan/plan.h"', "engine/network may include only"),
        ("loose.cc", "", "in no room"),
        ("targets/new.cc", "// For TensorRT.", None),
        ("lower/new.cc", "// For TensorRT.", "may name a target"),
    ],
)
def test_the_lint_refuses_only_what_points_the_wrong_way(tmp_path, file, line, complaint):
    engine = shutil.copytree(REPOSITORY / "engine", tmp_path / "engine")
    (engine / file).write_text(line + "\n")
    result = subprocess.run([REPOSITORY / "scripts/check_rooms.sh", engine], capture_output=True, text=True)
    assert (result.returncode != 0) == bool(complaint), result.stdout
    assert (complaint or "") in result.stderr
