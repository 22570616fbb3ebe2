PYTHON ?= python3
BIN := .venv/bin
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo bench test lint pytest man figures

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: install
	examples/demo.sh build/demo $(if $(PHOTOS),"$(PHOTOS)")

# Side by side, since mypy uses one core.
test: install
	$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	for path in examples/*.py examples/[!_]*/; do $(BIN)/mypy $$path || exit; done
	$(BIN)/lint-imports

pytest: install
	$(BIN)/$(PYTEST)

# OpenCV's contrib build has the same files as the plain one, and more, so it is installed after it.
.venv/bench-installed: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[bench]'
	touch $@

# constriction has no build for Python 3.15, and no source distribution.
PEER_PYTHON ?= python3.14
build/constriction/installed:
	$(PEER_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet constriction numpy
	touch $@

BENCH ?= codec packing retrieval fragments shared_templates library copies speed scalability vectors formats safety atoms video continual process_settings
bench: .venv/bench-installed $(if $(filter packing,$(BENCH)),build/constriction/installed)
	@test -d "$(DATA)" || { echo "make bench needs DATA=directory" >&2; exit 2; }
	$(foreach name,$(BENCH),$(BIN)/python bench/$(name).py "$(DATA)" &&) true

man: install
	$(BIN)/python -m cliste_cli.commands.manual man

figures: install
	$(MAKE) --no-print-directory -f examples/figures/Makefile
