# `make run ARGS="--dataset digits"` passes options on; so does `make test ARGS="-k codes"`,
# and `make benchmark ARGS="paper pfl"`. With BENCHMARK_REPEATS=1 it measures each ratio once.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-oldest benchmark

run: .venv/installed
	$(BIN)/fedkanecoc run $(ARGS)

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# The tests, under the lowest version of each dependency that pyproject.toml allows.
test-oldest: .venv/installed
	$(BIN)/uv venv --clear .venv/oldest
	$(BIN)/uv pip install --python .venv/oldest --resolution lowest-direct -e .
	$(BIN)/uv pip install --python .venv/oldest flwr-datasets hatchling hypothesis openpyxl pytest pytest-xdist tensorboard
	.venv/oldest/bin/pytest --numprocesses 2 --dist loadfile $(ARGS)

benchmark: .venv/installed .venv/pfl
	$(BIN)/python -m benchmarks $(ARGS)

# Apart from the rest, since pfl's own pins would downgrade other packages.
.venv/pfl: | .venv/installed
	$(BIN)/pip install --target $@ --no-deps pfl==0.6.0 multiprocess dill "dp-accounting<0.6" prv-accountant absl-py attrs dm-tree wrapt

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e '.[dev]'
	touch $@
