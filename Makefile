PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
DEVICE ?= cuda
MINUTES ?= 9.5

.PHONY: run setup lint test test-fast bench gpu-check

run: setup
	$(BIN)/python -m ttp_lightning.train target=fire_truck

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable '.[dev]'
	touch $@

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(PYTEST)

test-fast: setup
	$(PYTEST) tests/unit -m "not slow"

# DATA is an ImageNet directory, or a part of one, with train/ and val/.
bench: setup
	@test -n "$(DATA)" || { echo "DATA is not set: make bench DATA=/data/imagenet"; exit 2; }
	$(BIN)/python -m benchmarks.speed "$(DATA)"
	$(BIN)/python -m benchmarks.transfer "$(DATA)"
	$(BIN)/python -m benchmarks.default_run "$(DATA)"
	$(BIN)/python -m benchmarks.released_step "$(DATA)"
	$(BIN)/python -m benchmarks.paper_recipe "$(DATA)"
	$(BIN)/python -m benchmarks.kills

# Installs nothing, so it needs no network. It runs src/ with PYTHON if that is set, or else with
# .venv or python3, which must have the dependencies.
GPU_PYTHON = $(if $(filter file,$(origin PYTHON)),$(or $(wildcard $(BIN)/python),python3),$(PYTHON))
gpu-check:
	@test -n "$(DATA)" -a -n "$(WEIGHTS)" || { echo "DATA and WEIGHTS are required: make gpu-check DATA=/data/imagenet WEIGHTS=/data/weights"; exit 2; }
	PYTHONPATH="$(CURDIR)/src$${PYTHONPATH:+:$$PYTHONPATH}" $(GPU_PYTHON) -m benchmarks.gpu_check "$(DATA)" "$(WEIGHTS)" --device $(DEVICE) --minutes $(MINUTES)
