"""The lint's check of the protos against the last release, in a copy without Git's history."""

import shutil
import subprocess

import pytest
from harness import REPOSITORY


@pytest.mark.parametrize(
    ("file", "old", "new", "complaint"),
    [
        ("proto/quantd/v1/data.proto", "string sha256 = 1;", "string sha256 = 99;", '"Digest" was deleted'),
        ("proto/quantd/v1/data.proto", "string sha256 = 1;", "string hash = 1;", "changed name"),
        ("proto/quantd/v1/data.proto", "string sha256 = 1;", "string sha256 = 1; string more = 99;", None),
        ("server/jobs/record.proto", "string tenant = 1;", "int64 tenant = 1;", "changed type"),
        ("server/jobs/record.proto", "string tenant = 1;", "string tenant = 1; string more = 99;", None),
    ],
)
def test_a_field_may_be_added_but_not_changed(tmp_path, file, old, new, complaint):
    for folder in ("proto", "server"):
        shutil.copytree(REPOSITORY / folder, tmp_path / folder)
    shutil.copy(REPOSITORY / "buf.yaml", tmp_path)
    text = (tmp_path / file).read_text()
    assert old in text
    (tmp_path / file).write_text(text.replace(old, new, 1))
    result = subprocess.run([REPOSITORY / "scripts" / "check_protos.sh"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode == 0) == (complaint is None), result.stdout + result.stderr
    assert complaint is None or complaint in result.stdout
