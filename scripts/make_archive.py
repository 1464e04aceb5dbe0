"""Packs quantd, quantctl, their libraries and the licences into an archive that runs from anywhere."""

import argparse
import platform
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from notices import write_notices

SCRIPTS = Path(__file__).resolve().parent


def blank_path(file: Path, path: Path) -> None:
    """Makes a path in a binary mean the root folder, without moving any byte."""
    file.write_bytes(file.read_bytes().replace(bytes(path), b"/" * len(bytes(path))))


def fill_bundle(environment: Path, build: Path, bundle: Path) -> None:
    settings = [f"-DENV_DIR={environment}", f"-DBUILD_DIR={build}", f"-DBUNDLE={bundle}"]
    subprocess.run(
        [environment / "bin" / "cmake", *settings, "-P", SCRIPTS / "bundle.cmake"],
        check=True,
        stdout=subprocess.DEVNULL,
    )
    # OpenSSL would look for its settings and plugins where the environment was. On another host, anyone may own that.
    for file in bundle.glob("*/*"):
        if not file.is_symlink():
            blank_path(file, environment)
    write_notices(environment, [library.name for library in (bundle / "lib").iterdir()], bundle)
    shutil.copy(SCRIPTS.parent / "LICENSE", bundle)


def readable_by_all(member: tarfile.TarInfo) -> tarfile.TarInfo:
    mode = 0o755 if member.mode & 0o100 else 0o644
    return member.replace(mode=mode, uid=0, gid=0, uname="root", gname="root", deep=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--environment", type=Path, required=True, help="the conda environment of the build")
    parser.add_argument("--build", type=Path, required=True, help="the folder with bin/quantd and bin/quantctl")
    parser.add_argument("--output", type=Path, required=True, help="the folder to put the archive in")
    arguments = parser.parse_args()
    environment, build = arguments.environment.resolve(), arguments.build.resolve()

    version = subprocess.check_output([build / "bin" / "quantd", "--version"], text=True).split()[-1]
    name = f"quantd-{version}-linux-{platform.machine()}"
    with tempfile.TemporaryDirectory(dir=arguments.output) as temporary:
        bundle, draft = Path(temporary, name).resolve(), Path(temporary, f"{name}.tar.gz")
        fill_bundle(environment, build, bundle)
        with tarfile.open(draft, "w:gz", compresslevel=6) as archive:
            archive.add(bundle, name, filter=readable_by_all)
        draft.replace(arguments.output / draft.name)


if __name__ == "__main__":
    main()
