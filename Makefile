PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
VERSION = $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_python_version())')

TOOLS := $(abspath $(VENV))/tools

.PHONY: demo test test-deploy lint bench

demo: $(VENV)/.has-base
	$(BIN)/scaleclust demo

test: $(VENV)/.has-test
	$(BIN)/pytest -n 2 --dist loadfile

test-deploy: $(VENV)/.has-test $(TOOLS)/bin/helm $(TOOLS)/bin/promtool
	PATH="$(TOOLS)/bin:$$PATH:/usr/sbin" unshare --map-root-user --net --mount $(BIN)/pytest tests/deploy

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/ty check --python $(VENV) --python-version $(VERSION)
	$(BIN)/lint-imports

bench: $(VENV)/.has-base
	$(BIN)/pip install --quiet -r bench/requirements.txt
	$(BIN)/python -m bench $(ARGS)

$(TOOLS)/bin/helm: | $(BIN)/python
	micromamba create --yes --quiet --prefix $(TOOLS) --channel conda-forge \
		kubernetes-helm kubernetes-server kubernetes-client etcd docker-compose openssl

# conda-forge's Prometheus has no promtool. Unpacking Debian's package starts no server.
$(TOOLS)/bin/promtool: | $(TOOLS)/bin/helm
	cd $(TOOLS) && apt-get download prometheus $$(apt-cache pkgnames promtool)
	cd $(TOOLS) && for package in *.deb; do dpkg --extract $$package debian; done
	cp $(TOOLS)/debian/usr/bin/prom* $(TOOLS)/bin/

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-base: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@
