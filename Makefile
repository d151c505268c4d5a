PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
BIN := .venv/bin

.PHONY: demo test lint installs wheel gpu

demo: .venv/installed
	$(BIN)/python infer.py

test: .venv/dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

installs: .venv/dev
	.ci/check-installs

wheel: .venv/dev
	.ci/check-wheel

gpu: .venv/dev
	$(BIN)/python -m pytest tests/cuda
	$(BIN)/hermes-pl benchmark gpu
	$(BIN)/hermes-pl benchmark speed --device cuda --only crossover

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml
	$(BIN)/pip install --editable .
	touch $@

.venv/dev: .venv/installed
	$(BIN)/pip install --editable ".[dev]"
	touch $@
