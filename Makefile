PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test lint bench

install: .venv/.installed

.venv/.installed: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

.venv/.peers: .venv/.installed
	$(BIN)/python -m pip install --quiet --editable ".[bench]"
	touch $@

demo: install
	$(BIN)/python examples/choose_a_model.py

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peers
	$(BIN)/python -m compileall -q hone_ray benchmarks
	$(BIN)/python -m benchmarks $(ONLY)
