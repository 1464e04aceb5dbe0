"""Installs conda-forge packages where there is no micromamba, mamba or conda."""

import argparse
import asyncio
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, packages: list[str]) -> None:
    # Strict parsing refuses conda's own `cmake=4.*`.
    specs = [rattler.MatchSpec(package, strict=False) for package in packages]
    # As the other installers do, it heeds CONDA_OVERRIDE_CUDA.
    machine = rattler.VirtualPackage.detect(rattler.VirtualPackageOverrides.from_env())
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=sys.stderr.isatty())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path, help="the environment to create or update")
    parser.add_argument("packages", nargs="+", help="specifications such as cmake=4.*")
    arguments = parser.parse_args()
    asyncio.run(install(arguments.prefix.resolve(), arguments.packages))


if __name__ == "__main__":
    main()
