# `make run ARGS="--dataset digits"` passes options on; so does `make test ARGS="-k codes"`.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test benchmark

run: .venv/installed
	$(BIN)/fedkanecoc run $(ARGS)

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest $(ARGS)

benchmark: .venv/installed
	$(BIN)/python -m benchmarks.epoch

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[dev]'
	touch $@
