name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: .ci/run

  apple-silicon:
    runs-on: ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-14, macos-latest]  # macOS 14 has Metal 3.1, the oldest that MLX supports
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version-file: .python-version
      - run: ./run tests
      - run: .venv/bin/python -m mlxvision
        if: ${{ !cancelled() }}
      - run: .venv/bin/python -m mlxvision --cpu
        if: ${{ !cancelled() }}
