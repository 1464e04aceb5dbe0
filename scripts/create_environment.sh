#!/usr/bin/env bash
# Installs environment.yml into the folder given.
set -euo pipefail
readonly prefix=$1

echo "Installing the toolchain and libraries into $prefix" >&2
micromamba create --yes --quiet --prefix "$prefix" --file environment.yml
