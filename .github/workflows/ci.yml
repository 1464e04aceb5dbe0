name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  # In Debian, since Ubuntu's Chromium is a snap.
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: python:3.12-bookworm
      # Some tests mount a small disk of their own.
      options: --init --security-opt seccomp=unconfined --security-opt apparmor=unconfined --cap-add SYS_ADMIN
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory '*'
      - name: Test, package and lint
        run: .ci/run

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: ./dev package
      - uses: actions/upload-artifact@v5
        with:
          name: dist
          path: build/dist/
          if-no-files-found: error

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: ./dev image
      - run: docker run --rm quantd --version
