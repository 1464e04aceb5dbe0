"""Makes the wheel quantd-server from the archive's programs and libraries."""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

SOURCE = Path(__file__).resolve().parents[1] / "server" / "wheel"
PLATFORM = f"manylinux_2_34_{platform.machine()}"
PYPI_LIMIT_BYTES = 100_000_000

# auditwheel leaves the C++ runtime to the host, but ours is newer than most hosts'. Under names of its own it is
# bundled like any other library, and its symbol versions are not taken for demands on the host.
PRIVATE_LIBRARIES = {"libstdc++.so.6": "libquantd_stdc++.so.6", "libgcc_s.so.1": "libquantd_gcc_s.so.1"}
PRIVATE_VERSIONS = {b"\0GLIBCXX_": b"\0QLIBCXX_", b"\0CXXABI_": b"\0QXXABI_", b"\0GCC_": b"\0QCC_"}


def rename_symbol_versions(path: Path) -> None:
    with path.open("r+b") as file:
        section = ELFFile(file).get_section_by_name(".dynstr")  # type: ignore[no-untyped-call, unused-ignore]
        assert section is not None
        strings = section.data()
        for public, private in PRIVATE_VERSIONS.items():
            strings = strings.replace(public, private)
        file.seek(section["sh_offset"])
        file.write(strings)


def make_runtime_private(bundle: Path) -> None:
    files = [file for file in [*bundle.glob("bin/*"), *bundle.glob("lib/*")] if not file.is_symlink()]
    replacements = [word for pair in PRIVATE_LIBRARIES.items() for word in ("--replace-needed", *pair)]
    for file in files:
        rename_symbol_versions(file)
        subprocess.run(["patchelf", *replacements, file], check=True)
    for public, private in PRIVATE_LIBRARIES.items():
        library = (bundle / "lib" / public).resolve().rename(bundle / "lib" / private)
        subprocess.run(["patchelf", "--set-soname", private, library], check=True)


def build_wheel(bundle: Path, work: Path) -> Path:
    project = shutil.copytree(SOURCE, work / "project")
    shutil.move(bundle / "bin", project / "quantd_server")
    for name in ("LICENSE", "NOTICES.md", "licenses"):
        shutil.move(bundle / name, project)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--wheel-dir", work / "bare", project], check=True)
    repair = [sys.executable, "-m", "auditwheel", "repair", "--plat", PLATFORM, "--wheel-dir", f"{work}/repaired"]
    # glibc 2.34's start-up code, which comes from RHEL 9, is built for x86-64-v2. A tag cannot say so; the docs do.
    repair.append("--disable-isa-ext-check")
    environment = {**os.environ, "AUDITWHEEL_LD_LIBRARY_PATH": str(bundle / "lib")}
    subprocess.run([*repair, *map(str, (work / "bare").iterdir())], check=True, env=environment)
    (wheel,) = (work / "repaired").iterdir()
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("archive", type=Path, help="what make_archive.py made; the wheel goes beside it")
    archive = parser.parse_args().archive.resolve()
    with tempfile.TemporaryDirectory(dir=archive.parent) as temporary:
        work = Path(temporary)
        with tarfile.open(archive) as files:
            files.extractall(work, filter="data")
        (bundle,) = work.iterdir()
        make_runtime_private(bundle)
        wheel = build_wheel(bundle, work)
        if wheel.stat().st_size >= PYPI_LIMIT_BYTES:
            raise SystemExit(f"{wheel.name} has {wheel.stat().st_size} bytes, which is more than PyPI takes.")
        wheel.replace(archive.parent / wheel.name)


if __name__ == "__main__":
    main()
