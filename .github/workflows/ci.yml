name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  schedule:
    - cron: "0 3 * * *"

permissions:
  contents: read

jobs:
  check:
    name: ${{ matrix.job }}
    runs-on: ubuntu-latest
    # The emulated job takes its arm64 Python from the host's apt sources, which must be Debian's.
    container: debian:12
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        job: [test, install, clang, emulated, huge, crosscheck, spark]
    steps:
      - name: Install git, so that the checkout is a repository
        run: |
          apt-get update -qq
          apt-get install -y -qq git ca-certificates
          git config --global --add safe.directory '*'
      - uses: actions/checkout@v4
      - run: .ci/run ${{ matrix.job }}

  # Many more generated cases, from fresh seeds.
  nightly:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    timeout-minutes: 300
    env:
      HYPOTHESIS_PROFILE: long
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run test

  # Outside a container, which would not let ThreadSanitizer turn address randomisation off.
  sanitize:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run sanitize

  wheels:
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: python -m pip install 'cibuildwheel>=3,<4'
      - run: python -m cibuildwheel --output-dir dist
        env:
          # One abi3 wheel serves every later Python.
          CIBW_BUILD: cp310-*
          CIBW_ARCHS: auto64
          # Asking for native fails a wheel that fell back to NumPy.
          CIBW_ENVIRONMENT: PYGRAD_BACKEND=native
          CIBW_TEST_REQUIRES: pytest hypothesis mpmath
          CIBW_TEST_SOURCES: tests pyproject.toml
          CIBW_TEST_COMMAND: python -m pytest -q tests/kernels/test_kernels.py tests/kernels/test_accuracy.py tests/kernels/test_pool.py
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: dist/*.whl
