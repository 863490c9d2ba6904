PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SEED ?= 0
OUT ?= runs/quickstart-$(shell date +%Y%m%d-%H%M%S)
SUBPACKAGES := agents benchmarks cli containers envs llm recipes rewards

.PHONY: install quickstart test lint types bench

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[train,data,dev]"
	touch $@

quickstart: install
	$(BIN)/spicegym train spice --out $(OUT) --set seed=$(SEED)

test: install
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the folder mapping in pyproject.toml, so it reads a tree of links.
types: install
	rm -rf build/types
	mkdir -p build/types/spicegym
	for path in core/* $(SUBPACKAGES); do ln -s ../../../$$path build/types/spicegym/; done
	$(BIN)/mypy --strict -p spicegym

bench: install
	$(BIN)/python -m spicegym.benchmarks.overhead
	$(BIN)/python -m spicegym.benchmarks.large_corpus
