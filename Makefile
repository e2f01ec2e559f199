PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
CLIENTS ?= $(VENV)/clients
NATIVE := setup.py $(wildcard models/kernels/csrc/*.* models/kernels/csrc/*/*.*)
# The package takes a range of torch versions; development and CI use this one.
TORCH := torch==2.13.0
# Few of the installed modules are ever imported, so each is compiled on first use instead.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: chat serve test clients templates oracle vocabularies mixture lint types docs

chat: $(VENV)/.installed
	@$(BIN)/beamchat chat

serve: $(VENV)/.installed
	@$(BIN)/beamchat serve

test: lint types
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal

# Other people's clients on the server. They bring many packages, so they get their own environment.
clients: $(CLIENTS)/.installed-clients
	$(CLIENTS)/bin/pytest -q -rP --tb=short --show-capture=stdout tests/clients/check_*.py

# Tool calls under real models' chat templates: make templates TEMPLATES=llama.cpp/models/templates
templates: $(VENV)/.installed-dev
	TEMPLATES=$(TEMPLATES) $(BIN)/pytest -q tests/chat/tools/check_templates.py

# These two take llama.cpp's SOURCE and BUILD folders, which benchmarks/setup.py makes.
# Records llama.cpp's files and logits as fixtures, for the FAMILIES named or those that have none.
oracle: $(VENV)/.installed-dev
	PYTHONPATH=tests $(BIN)/python tests/oracle/record.py $(SOURCE) $(BUILD) $(FAMILIES)

# Our tokenizer and prompts on the real vocabularies and chat templates that come with llama.cpp.
vocabularies: $(VENV)/.installed-dev
	LLAMA_CPP=$(SOURCE) $(BIN)/pytest -q tests/oracle/check_vocabularies.py

# A real mixture of experts, after: python -m benchmarks.setup WORK --peers llama.cpp --models granite-moe
mixture: $(VENV)/.installed-dev
	WORK=$(WORK) $(BIN)/pytest -q -rP tests/oracle/check_mixture.py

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
	$(BIN)/pip install --quiet $(TORCH) --editable '.[embeddings,pdf,serve]'
	touch $@

$(VENV)/.installed-dev: setup.cfg $(NATIVE) | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile $(TORCH) --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(CLIENTS)/.installed-clients: setup.cfg $(NATIVE)
	$(PYTHON) -m venv $(CLIENTS)
	$(CLIENTS)/bin/pip install --quiet --no-compile $(TORCH) --editable '.[embeddings,serve,transformers]' \
		hypothesis pytest instructor langchain-openai llm 'lm-eval[api]' openai openai-agents \
		'pydantic-ai-slim[openai]'
	$(CLIENTS)/bin/pip install --quiet --no-compile --no-deps open-webui
	touch $@
