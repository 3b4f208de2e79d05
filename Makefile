# Needs Python 3.11 to 3.13 and a package index. Choose the interpreter with `make PYTHON=python3.12 ...`.
PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
# pip compiles no bytecode for an editable install, and without it each command starts half a second later.
COMPILE := $(BIN)/python -m compileall -q coach_ext
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile

.PHONY: install demo test test-slow lint constraints

install: .venv/.everything

demo: .venv/.core
	$(BIN)/coach -p CARLA_Quick

test: .venv/.everything
	$(PYTEST)

test-slow: .venv/.everything
	$(PYTEST) -m slow

lint: .venv/.everything
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

constraints: .venv/.everything
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --quiet --output-file constraints.txt

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 11) <= sys.version_info[:2] <= (3, 13) else \
		"coach-ext needs Python 3.11 to 3.13. Name one: make PYTHON=python3.12")'
	@$(PYTHON) -c 'import platform, sys; sys.exit(None if (platform.system(), platform.machine()) != ("Darwin", "x86_64") \
		else "TensorFlow 2.22 is not made for Intel Macs. Use Linux, or on Apple silicon a Python built for arm64.")'
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing coach-ext into .venv. TensorFlow is large, so this takes a few minutes."
	$(INSTALL) .
	$(COMPILE)
	@touch $@

.venv/.everything: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing coach-ext and its extras into .venv. TensorFlow is large, so this takes a few minutes."
	$(INSTALL) '.[atari,carla,minari,mujoco,multiagent,parquet,pretrained,pusht,ray,wandb,dev]'
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps gym-pusht==0.1.8 py123d==0.7.0
	$(COMPILE)
	@touch $@ .venv/.core
