"""Adds what the package shares with the C++ programs: the stubs of proto/, and the report's page."""

import ast
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

VERSION_CHECK = re.compile(r"\b_runtime_version|GRPC_(GENERATED_)?VERSION|_version_not_supported")


def without_version_checks(source: str) -> str:
    """Generated code refuses libraries older than its generator, though it calls nothing that ours lack.

    Frameworks pin those libraries, so the lower bounds in pyproject.toml decide instead.
    """
    module = ast.parse(source)
    module.body = [statement for statement in module.body if not VERSION_CHECK.search(ast.unparse(statement))]
    return ast.unparse(module) + "\n"


def write_stubs(proto: Path, folder: Path) -> None:
    protoc = [sys.executable, "-m", "grpc_tools.protoc", f"-I{proto}"]
    stubs = folder / "quantd" / "v1"
    sources = sorted((proto / "quantd" / "v1").glob("*.proto"))
    subprocess.run([*protoc, f"--python_out={folder}", f"--pyi_out={folder}", *sources], check=True)
    subprocess.run([*protoc, f"--grpc_python_out={folder}", "quantd/v1/service.proto"], check=True)
    for path in [*stubs.glob("*.py"), *stubs.glob("*.pyi")]:
        path.write_text("# mypy: ignore-errors\n" + without_version_checks(path.read_text("utf-8")), "utf-8")
    (stubs / "__init__.py").write_text('"""The messages of the gRPC API, generated from proto/quantd/v1."""\n')


def report_page(html: Path) -> str:
    """The page as client/html/CMakeLists.txt puts it together."""
    (scripts,) = re.findall(r"set\(scripts ([^)]*)\)", (html / "CMakeLists.txt").read_text("utf-8"))
    parts = {"style": ["style.css"], "script": scripts.split()}
    return re.sub(
        r"@(style|script)@",
        lambda slot: "".join((html / name).read_text("utf-8") for name in parts[slot[1]]),
        (html / "page.html").read_text("utf-8"),
    )


class SharedFilesHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        repository = root if (root / "PKG-INFO").exists() else root.parents[1]  # An sdist has its own copies.
        self.scratch = tempfile.TemporaryDirectory()
        if self.target_name == "sdist":  # LICENSE is a link that leaves the package, which installers refuse.
            files = build_data["force_include"]
            build_data["force_include"] = {str(Path(source).resolve()): name for source, name in files.items()}
            return
        folder = root / "src" if version == "editable" else Path(self.scratch.name)
        write_stubs(repository / "proto", folder)
        (folder / "quantd" / "report_page.html").write_text(report_page(repository / "client" / "html"), "utf-8")
        if version != "editable":
            build_data["force_include"][str(folder / "quantd")] = "quantd"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
