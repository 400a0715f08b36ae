PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint sweep benchmark clean

demo: .venv/.runtime
	$(BIN)/leakbound dpsgd --noise-multiplier 1.1 --dataset-size 60000 --batch-size 256 --epochs 60 --delta 1e-5
	@echo
	$(BIN)/leakbound dpsgd --epsilon 3 --dataset-size 60000 --batch-size 256 --epochs 60 --delta 1e-5
	@echo
	@rm -f .venv/demo.db
	$(BIN)/leakbound ledger init .venv/demo.db --epsilon 3 --delta 1e-5 --unit person
	@echo
	$(BIN)/leakbound release examples/spending.toml --ledger .venv/demo.db

test: .venv/.dev
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q --numprocesses auto --maxprocesses 4

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

sweep: .venv/.runtime
	$(BIN)/python benchmarks/sweep.py

benchmark: benchmark-dpsgd benchmark-curves benchmark-tables benchmark-draws

benchmark-%: .venv-benchmark/.installed
	.venv-benchmark/bin/python benchmarks/$*.py

clean:
	rm -rf .venv .venv-benchmark

.venv/.runtime: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

# The libraries we compare with are large and pin their dependencies, so they live apart.
.venv-benchmark/.installed: pyproject.toml benchmarks/requirements.txt
	$(PYTHON) -m venv .venv-benchmark
	.venv-benchmark/bin/python -m pip install --quiet --editable . -r benchmarks/requirements.txt
	touch $@
