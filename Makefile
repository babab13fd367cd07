PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
C_FILES := $(shell find csrc -name '*.[ch]')

.PHONY: demo test lint bench clean

demo: $(VENV)/built
	$(BIN)/python -m pygrad demo

# The suite runs its tests on both backends itself. Asking for native makes a missing core an error.
test: lint $(VENV)/built-strictly
	PYGRAD_BACKEND=native $(BIN)/python -m pytest -q -n auto

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# PyTorch and JAX are timed if they are installed in the venv.
bench: $(VENV)/built
	$(BIN)/python -m benchmarks

clean:
	rm -rf $(VENV) build *.egg-info pygrad/kernels/_core.* pygrad/kernels/build_error.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: pyproject.toml setup.py $(C_FILES) | $(BIN)/python
	$(BIN)/python -m pip install -q -e .
	touch $@

$(VENV)/dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[dev]'
	touch $@

$(VENV)/built-strictly: setup.py $(C_FILES) $(VENV)/dev
	PYGRAD_STRICT_BUILD=1 $(BIN)/python setup.py -q build_ext --inplace
	touch $@ $(VENV)/built
