"""Gathers the licences of the conda packages whose code an archive holds."""

import json
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

# Compiled into the programs, so that no library file stands for them.
HEADER_ONLY = ("cli11", "cpp-httplib", "eigen", "nlohmann_json")
# Code inside another package, whose notice comes only as the first comment of its header.
VENDORED = {
    "prometheus-cpp/LICENSE.civetweb": "prometheus/civetweb.h",
    "libprotobuf/LICENSE.utf8_range": "utf8_validity.h",
}
PUBLIC_DOMAIN = "blessing"  # SQLite's, which has no text to pass on.

INTRODUCTION = """\
# Third-party software

quantd itself is under the Apache License 2.0, in `LICENSE`. The packages below come as libraries, or are compiled into
the programs. Each one's licence texts are in `licenses/NAME/`. They are conda-forge's builds, changed only by blanking
the path that they were installed at and, in the wheel, by renaming the libraries and the C++ runtime's symbol versions.
Each home page leads to the source code.

This software is based in part on the work of the Independent JPEG Group.

| Package | Version | Build | Licence | Home page |
|---|---|---|---|---|
"""


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    build: str
    license: str
    files: list[Path]
    info: Path  # In the installer's cache: the environment itself holds few licences.

    def row(self) -> str:
        home = json.loads((self.info / "about.json").read_text())["home"]
        return f"| {self.name} | {self.version} | {self.build} | {self.license} | {home} |\n"


def installed_packages(environment: Path) -> dict[str, Package]:
    records = (json.loads(path.read_text()) for path in (environment / "conda-meta").glob("*.json"))
    return {
        record["name"]: Package(
            record["name"],
            record["version"],
            record["build"],
            record.get("license", ""),
            [environment / file for file in record["files"]],
            Path(record["extracted_package_dir"]) / "info",
        )
        for record in records
    }


def copy_licenses(package: Package, linker: Package, folder: Path) -> None:
    if not package.info.is_dir():
        raise SystemExit(f"The licence of {package.name} has left {package.info}. Delete the environment and retry.")
    if "GCC-exception" in package.license:
        # GCC's libraries come with the exception alone, and the linker with the GPL that it modifies.
        folder.mkdir(parents=True)
        (exception,) = (file for file in package.files if file.name.startswith("RUNTIME.LIBRARY.EXCEPTION"))
        shutil.copy(exception, folder / "RUNTIME.LIBRARY.EXCEPTION")
        shutil.copy(linker.info / "licenses" / "COPYING3", folder)
    elif package.license != PUBLIC_DOMAIN:
        shutil.copytree(package.info / "licenses", folder)


def write_notices(environment: Path, libraries: Collection[str], bundle: Path) -> None:
    """Writes NOTICES.md and licenses/ for the files of the environment's lib/ that are named."""
    packages = installed_packages(environment)
    owners = {file: package.name for package in packages.values() for file in package.files}
    names = sorted({*HEADER_ONLY, *(owners[environment / "lib" / library] for library in libraries)})
    for name in names:
        copy_licenses(packages[name], packages["ld_impl_linux-64"], bundle / "licenses" / name)
    (bundle / "NOTICES.md").write_text(INTRODUCTION + "".join(packages[name].row() for name in names))
    for notice, header in VENDORED.items():
        (bundle / "licenses" / notice).write_text(
            (environment / "include" / header).read_text().partition("#ifndef")[0]
        )
