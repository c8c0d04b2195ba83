PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

.PHONY: setup demo test test-processes test-checkpoints lint format

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "curvgraph needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/curvgraph profile distilbert/distilbert-base-uncased

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2

test-processes: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -m processes

test-checkpoints: $(READY)
	$(BIN)/pytest -q -m checkpoints

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
