PYTHON ?= python3
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.12

.PHONY: demo test dev lint gpu platforms

# These make .venv and install into it. On Windows, make.bat runs the same script.
demo test dev:
	@$(PYTHON) scripts/make.py $@

lint: dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIOME) check --error-on-warnings

# On a machine with an NVIDIA GPU: the CUDA backend's tests, then its speed beside cuDNN.
# Most of the tests' time is Triton compiling, which takes one core for each process.
gpu: dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 8 --dist worksteal -rs \
		-k cuda tests/backends tests/nn
	$(BIN)/python benchmarks/gpu.py

# As on three Arm boards and on Windows, under emulation.
platforms: dev
	$(BIN)/python scripts/platforms.py
