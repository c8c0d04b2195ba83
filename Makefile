PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
FLOORS ?= .venv-floors

.PHONY: setup demo docs test test-sweeps test-floors test-processes test-checkpoints lint lint-scripts format

setup: $(READY)

$(READY): pyproject.toml constraints.txt hatch_build.py $(wildcard data/*)
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "curvgraph needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev,docs]'
	touch $@

$(FLOORS)/.installed: pyproject.toml constraints-floors.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11) and "The oldest versions need Python 3.11: run make PYTHON=python3.11")'
	$(PYTHON) -m venv $(FLOORS)
	$(FLOORS)/bin/python -m pip install --quiet --constraint constraints-floors.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/curvgraph profile distilbert/distilbert-base-uncased

docs: $(READY)
	$(BIN)/python docs/write_columns.py
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/site

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2

test-sweeps: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 -m "sweep and not checkpoints and not processes"

# Two versions of numba would overwrite each other's kernels in one cache.
test-floors: $(FLOORS)/.installed
	OMP_NUM_THREADS=1 NUMBA_CACHE_DIR=$(abspath $(FLOORS))/numba-cache $(FLOORS)/bin/pytest -q --numprocesses 2 \
		-m "not checkpoints and not processes"

test-processes: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m processes

test-checkpoints: $(READY)
	$(BIN)/pytest -q -m checkpoints

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

node_modules: package.json
	npm install --no-package-lock --no-audit --no-fund --silent
	touch $@

lint-scripts: node_modules
	node_modules/.bin/eslint curvgraph

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
