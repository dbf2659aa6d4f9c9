PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
VERSION = $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')

.PHONY: demo test lint bench

demo: $(VENV)/.has-base
	$(BIN)/scaleclust demo

test: $(VENV)/.has-test
	$(BIN)/pytest -n 2 --dist loadfile

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ty check --python $(VENV) --python-version $(VERSION)
	$(BIN)/lint-imports

bench: $(VENV)/.has-base
	$(BIN)/pip install --quiet -r bench/requirements.txt
	$(BIN)/python -m bench $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
