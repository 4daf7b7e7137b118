name: Platforms

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        runner: [macos-latest, windows-latest, ubuntu-24.04-arm, ubuntu-latest]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: The README's demo
        run: python scripts/make.py demo
      - name: Kernels, a stream, and a kill and resume
        run: .venv/${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}/python scripts/platforms.py here
      - name: The README's tests
        run: python scripts/make.py test
