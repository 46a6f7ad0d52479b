PYTHON ?= python3
CORES ?= all
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: install run docs lint test test-all test-slurm test-lowest pins

install: .venv/installed

run: .venv/installed
	$(BIN)/snakemake --cores $(CORES)

docs: .venv/installed-for-tests
	$(BIN)/python -m docs.tools.reference
	$(BIN)/sphinx-build --fail-on-warning --quiet docs docs/_build

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

test: lint
	$(PYTEST) -m "not slow and not slurm"

test-all: lint
	$(PYTEST) -m "not slurm"

test-slurm: .venv/installed-for-tests
	tests/slurm/with-cluster $(BIN)/python -m pytest -m slurm

# Slurm's executor is left out, since it needs a newer numpy and PyYAML than ncl does.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	sed -En 's/.*"([a-z0-9-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > .venv-lowest/floors.txt
	.venv-lowest/bin/python -m pip install --quiet --constraint .venv-lowest/floors.txt \
		--editable '.[benchmark,onnx]' build pytest pytest-xdist seaborn
	$(PYTEST:$(BIN)/%=.venv-lowest/bin/%) -m "not slow and not slurm"

pins:
	sed -i '2,$$d' constraints.txt
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+.*//' >> constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("ncl needs Python 3.11 or newer: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; this takes a few minutes."
	$(INSTALL) .
	touch $@

.venv/installed-for-tests: .venv/installed
	$(INSTALL) '.[test]'
	touch $@
