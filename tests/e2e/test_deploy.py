"""The folder that the image holds, which can be checked without a Docker engine."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import unsanitized

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("QUANTD_BUILD_DIR", ROOT / "build")).resolve()
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util|mvec)\.so\.\d+|.*ld-linux.*")


@pytest.fixture(scope="module")
def bundle(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Path]:
    """The folder that the image holds, moved after it was made."""
    folder = tmp_path_factory.mktemp("bundle").resolve()
    environment = os.environ | {"QUANTD_BUILD_DIR": str(BUILD)}
    subprocess.run([ROOT / "scripts" / "bundle.sh", folder / "made"], env=environment, check=True)
    yield (folder / "made").rename(folder / "moved")
    shutil.rmtree(folder)


@pytest.mark.parametrize("program", ["quantd", "quantctl"])
def test_the_bundle_needs_only_glibc_from_the_host(bundle: Path, program: str) -> None:
    listing = subprocess.check_output([shutil.which("ldd"), bundle / "bin" / program], env={}, text=True)
    libraries = dict(re.findall(r"(\S+) => (\S+)", listing))
    assert any(name.startswith("libgrpc") for name in libraries)
    outside = [name for name, path in libraries.items() if not Path(path).resolve().is_relative_to(bundle)]
    assert [name for name in outside if not GLIBC.fullmatch(name)] == []


@unsanitized
def test_the_bundle_quantizes_with_an_empty_environment(bundle: Path, tmp_path: Path) -> None:
    random = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> net (float[1, 64] x) => (float[1, 32] y) { y = MatMul(x, w) }'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(random.standard_normal((64, 32), np.float32), "w"))
    onnx.save(model, tmp_path / "float.onnx")
    np.savez(tmp_path / "data.npz", x=random.standard_normal((32, 64), np.float32))

    # With no --server, quantctl starts the quantd that lies beside it.
    quantize = [bundle / "bin" / "quantctl", "quantize", "float.onnx", "--calib", "data.npz", "-o", "int8.onnx"]
    subprocess.run(quantize, cwd=tmp_path, env={}, check=True, timeout=120)
    assert "DequantizeLinear" in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}
