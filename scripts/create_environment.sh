#!/usr/bin/env bash
# Installs environment.yml files into a folder, or brings that folder up to date.
set -euo pipefail
readonly prefix=$1 files=("${@:2}") scripts=${BASH_SOURCE[0]%/*}

# The installers read the file in different ways, and add the user's own
# channels to it. Given as arguments, the packages come from conda-forge alone.
mapfile -t packages < <(sed -sn '/^dependencies:/,$ s/^ *- *\([^ #]*\).*/\1/p' "${files[@]}")

echo "Installing ${files[*]} into $prefix" >&2
for installer in micromamba mamba conda; do
  command -v "$installer" >/dev/null || continue
  if [[ -f $prefix/conda-meta/history ]]; then action=install; else action=create; fi
  exec "$installer" "$action" --yes --quiet --prefix "$prefix" \
    --override-channels --channel conda-forge "${packages[@]}"
done

venv=$(mktemp -d)
trap 'rm -rf "$venv"' EXIT
if ! {
  python3 -m venv "$venv" &&
    "$venv/bin/pip" install --quiet 'py-rattler==0.30.*' &&
    "$venv/bin/python" "$scripts/install_with_rattler.py" "$prefix" "${packages[@]}"
}; then
  echo "Could not install with py-rattler. Put micromamba on PATH (brew install micromamba, or" \
    "the micromamba-linux-64 file of mamba-org/micromamba-releases) and run this again." >&2
  exit 1
fi
