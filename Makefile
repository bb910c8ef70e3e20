# PYTHON only installs uv. uv then finds or downloads the version in .python-version.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTHON_VERSION := $(shell cat .python-version)
INTERPRETER := $(BIN)/python$(PYTHON_VERSION)
UV_VENV := $(CURDIR)/build/uv
UV := build/uv/bin/uv

.PHONY: demo test test-fast soak lint bench venv install install-runtime

demo: $(VENV)/.train
	$(BIN)/edgeosr demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

test-fast: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m "not slow"

soak: $(VENV)/.dev
	EDGEOSR_SOAK=1 $(BIN)/pytest --capture no tests/endurance

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python calib/benchmark.py $(DATA) --sets grocery-0
	PYTHONPATH=calib $(BIN)/python runtime/benchmark.py $(DATA)

venv: $(INTERPRETER)

install: $(VENV)/.train

install-runtime: $(VENV)/.runtime

# Outside the checkout, because pyenv's python3 fails here if pyenv lacks .python-version.
$(UV):
	cd / && $(PYTHON) -m venv --clear "$(UV_VENV)"
	"$(UV_VENV)/bin/python" -m pip install --quiet uv

$(INTERPRETER): | $(UV)
	@if [ -e $(VENV) ]; then \
		echo "$(VENV) is not a Python $(PYTHON_VERSION) environment. Remove it, or set VENV." >&2; \
		exit 1; \
	fi
	$(UV) venv --quiet --seed --python $(PYTHON_VERSION) $(VENV)

# One stamp file for the base install, and one for each extra of pyproject.toml.
$(VENV)/.runtime $(VENV)/.train $(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(INTERPRETER) $(UV)
	$(UV) pip install --python $(INTERPRETER) --upgrade --editable ".$(filter-out [runtime],[$*])"
	touch $@
