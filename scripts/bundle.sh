#!/usr/bin/env bash
# Gathers quantd, quantctl and their libraries into a folder that runs from anywhere.
set -euo pipefail

if (($# != 1)); then
  echo "Usage: scripts/bundle.sh FOLDER   (after ./dev build)" >&2
  exit 2
fi
root=$(realpath "$(dirname "${BASH_SOURCE[0]}")/..")
env_dir=$(realpath "${QUANTD_ENV_DIR:-$root/.env}")
build_dir=$(realpath "${QUANTD_BUILD_DIR:-$root/build}")
if [[ ! -f $build_dir/bin/quantd || ! -f $build_dir/bin/quantctl ]]; then
  echo "$build_dir/bin lacks quantd or quantctl: run ./dev build first" >&2
  exit 1
fi

PATH=$env_dir/bin:$PATH cmake -DENV_DIR="$env_dir" -DBUILD_DIR="$build_dir" \
  -DBUNDLE="$(realpath -m "$1")" -P "$root/scripts/bundle.cmake"
