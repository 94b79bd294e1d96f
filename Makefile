PYTHON ?= python3
BIN := .venv/bin
# The test processes fill the cores, so BLAS's own threads would only wait for one another.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet

.PHONY: demo docs test test-python test-r lint

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

demo: .venv/installed
	$(BIN)/python vignettes/nsw.py

docs: .venv/installed
	$(BIN)/mkdocs build

test: .venv/installed
	$(MAKE) --no-print-directory --jobs=2 test-r test-python

test-python: .venv/installed
	$(PYTEST) --numprocesses=auto --dist=worksteal -m "not needs_r"

test-r: .venv/installed
	scripts/with-r.sh env $(PYTEST) -rs -m needs_r tests/rbridge

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
