#!/usr/bin/env bash
# Refuses an include in engine/ that points to a later room, and a target that is named outside its own rooms.
set -euo pipefail
cd "${1:-${BASH_SOURCE[0]%/*}/../engine}"

read -ra rooms <<<"base $(tr '\n' ' ' <CMakeLists.txt | sed -E 's/.*set\(rooms ([^)]*)\).*/\1/')"
status=0
allowed=
for room in "${rooms[@]}"; do
  allowed+=${allowed:+|}$room
  if grep -rnP "^#include \"engine/(?!($allowed)/)" "$room"; then
    echo "engine/$room may include only from: ${allowed//|/ }" >&2 && status=1
  fi
done
if find . -mindepth 1 -maxdepth 1 | grep -vxE "\./($allowed|CMakeLists.txt)"; then
  echo "That is in no room of engine/CMakeLists.txt." >&2 && status=1
fi
if grep -rniE 'v1::TARGET_|\b(x86|arm64|openvino|qnn|tensorrt)' . --exclude-dir={targets,config}; then
  echo "Only engine/targets and engine/config may name a target." >&2 && status=1
fi
exit "$status"
