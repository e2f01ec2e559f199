PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
NATIVE := setup.py $(wildcard models/kernels/csrc/*.* models/kernels/csrc/*/*.*)
# The package takes a range of torch versions; development and CI use this one.
TORCH := torch==2.13.0
# Few of the installed modules are ever imported, so each is compiled on first use instead.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: chat serve test lint types docs

chat: $(VENV)/.installed
	@$(BIN)/beamchat chat

serve: $(VENV)/.installed
	@$(BIN)/beamchat serve

test: lint types
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy takes the package's name from its folder, so it gets a link called beamchat.
types: $(VENV)/.installed-dev
	mkdir -p $(VENV)/typecheck && ln -sfn $(CURDIR) $(VENV)/typecheck/beamchat
	cd $(VENV)/typecheck && $(BIN)/mypy --config-file $(CURDIR)/pyproject.toml \
		beamchat/__init__.py beamchat/cli.py beamchat/chat beamchat/models

docs: $(VENV)/.installed
	$(BIN)/python docs/scripts/reference.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: setup.cfg $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet $(TORCH) --editable '.[embeddings,serve]'
	touch $@

$(VENV)/.installed-dev: setup.cfg $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile $(TORCH) --editable '.[dev]'
	touch $@ $(VENV)/.installed
