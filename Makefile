PYTHON ?= python3
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.12

.PHONY: demo test lint gpu chromium

demo: .venv/installed
	$(BIN)/greycells demo

test: .venv/installed-dev chromium
	$(BIN)/pytest -n 2 --dist loadfile -rs

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) check --error-on-warnings

# On a machine with an NVIDIA GPU: the CUDA backend's tests, then its speed beside cuDNN.
# Most of the tests' time is Triton compiling, which takes one core for each process.
gpu: .venv/installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -rs \
		-k cuda tests/backends tests/nn
	$(BIN)/python benchmarks/gpu.py

# For the tests of the inspector's page: the system's own, or else Playwright's.
chromium: .venv/installed-dev
	@command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| $(BIN)/playwright install chromium \
		|| echo "Chromium is missing and could not be downloaded: the browser tests will be skipped."

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@ .venv/installed
