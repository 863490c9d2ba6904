PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SEED ?= 0
OUT ?= runs/quickstart-$(shell date +%Y%m%d-%H%M%S)
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup
ENGINES ?= sglang vllm
PYTEST_BESIDE_ENGINES := .ci/with-engines "$(ENGINES)" env $(PYTEST)
EXTRAS := train,data,frontend,reasoning-gym,sb3,trl,serve,agents,ray,tensorboard,dev
# The sandbox's own tests, and those of every environment that runs model-written code.
SANDBOXED := tests/containers tests/envs/tools tests/envs/speedrun tests/envs/test_reasoning.py \
  $(wildcard tests/envs/colbench/test_backend*.py)

.PHONY: install quickstart test audit test-docker test-distributed test-families test-floors resolve lint types bench
.PHONY: docs gpu-check bubblewrap chromium images

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[$(EXTRAS)]"
	@# The tests use only OpenEnv's client. The dev extra has what that imports, without gradio and the rest.
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps openenv
	touch $@

quickstart: install
	$(BIN)/spicegym train spice --out $(OUT) --set seed=$(SEED) \
	  --set warmup_steps=16 --set steps=4 --set eval_episodes=100

test: install bubblewrap chromium
	$(PYTEST) -m "not distributed and not audit"

# `spicegym check` on every id at its defaults, and on the gameable rewards that it must find.
audit: install bubblewrap chromium
	$(PYTEST) -m audit

test-docker: export SPICEGYM_TEST_DOCKER ?= $(or $(DOCKER_HOST),unix:///var/run/docker.sock)
test-docker: install bubblewrap images
	$(PYTEST) -m "not audit" $(SANDBOXED)

test-distributed: install bubblewrap
	$(PYTEST_BESIDE_ENGINES) -m "distributed and not families"

# Launches each engine on tiny models, and SGLang on those with experts, whose weights have other names there.
test-families: install
	$(PYTEST_BESIDE_ENGINES) -m families

test-floors: install bubblewrap chromium
	$(BIN)/uv venv --quiet --clear --seed --python $(BIN)/python .venv-floors
	$(BIN)/uv pip install --quiet --python .venv-floors --resolution lowest-direct --editable ".[$(EXTRAS)]"
	$(BIN)/uv pip install --quiet --python .venv-floors --constraint constraints.txt --no-deps openenv
	$(subst $(BIN),.venv-floors/bin,$(PYTEST)) -m "not distributed and not audit"

# It installs nothing, so that it can run on the torch that a GPU machine came with.
gpu-check:
	PYTHONPATH=src$${PYTHONPATH:+:$$PYTHONPATH} $(or $(wildcard $(BIN)/python),$(PYTHON)) -m experiments.gpu_check

resolve: install
	$(BIN)/python .ci/resolve.py

# The tests run model-written code in it. Root installs it; anyone else is told how.
bubblewrap:
	@command -v bwrap >/dev/null || [ "$$(uname)" != Linux ] \
	  || { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq --yes bubblewrap; } \
	  || { echo "The tests need bubblewrap. Run: sudo apt install bubblewrap" >&2; exit 1; }

images: install
	$(BIN)/python -c "from spicegym.containers import Sandbox, docker_images; \
	  [Sandbox('docker', image=name).close() for name in docker_images.BUNDLED]"

# The tests draw web pages in it. Root installs Debian's; anyone else is told how.
chromium: install
	@$(BIN)/python -c "from spicegym.envs.colbench.frontend.chromium import find_chromium; find_chromium()" 2>/dev/null \
	  || { [ "$$(id -u)" = 0 ] && apt-get update -qq && apt-get install -qq --yes --no-install-recommends chromium-headless-shell; } \
	  || { echo "The tests need Chromium. Run: sudo apt install chromium-headless-shell (on Debian), or: $(BIN)/playwright install chromium" >&2; exit 1; }

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

types: install
	$(BIN)/mypy --package spicegym --package experiments --package docs

# Writes the reference from the code, and then the site, into build/site.
docs: install
	$(BIN)/python docs/generate.py
	$(BIN)/mkdocs build --strict

bench: install
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[bench]"
	$(BIN)/python -m experiments.speed
	$(BIN)/python -m experiments.decoding
	$(BIN)/python -m experiments.scale
	$(BIN)/python -m experiments.overhead
	$(BIN)/python -m experiments.large_corpus
	$(BIN)/python -m experiments.sandbox
	$(BIN)/python -m experiments.report_speed
