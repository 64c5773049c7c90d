PYTHON ?= python3
BIN ?= .venv/bin

.PHONY: setup demo test check docs bench gpu-check

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: setup
	$(BIN)/stockloom demo --out demo --overwrite

test: setup
	$(BIN)/python -m pytest -q -n 2

check: setup docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: setup
	$(BIN)/mkdocs build

.venv-peers/installed: scripts/benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	touch $@

bench: setup .venv-peers/installed
	$(BIN)/python scripts/benchmarks/run.py --peers .venv-peers/bin/python $(STAGES)

gpu-check: setup
	$(BIN)/python -m pytest -q -m gpu tests/test_gpu.py
	$(BIN)/python scripts/benchmarks/gpu.py
