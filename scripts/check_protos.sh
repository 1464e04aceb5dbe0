#!/usr/bin/env bash
# Fails if the protos of buf.yaml break what the last release speaks or stored.
# At a release, renew its image, so that no check needs Git's history:
#   buf build --exclude-source-info --output proto/released.binpb
set -euo pipefail

# buf compares a workspace with an image only if it is one image too.
buf build --output - |
  buf breaking - --against proto/released.binpb --config '{"version": "v2", "breaking": {"use": ["FILE"]}}'
