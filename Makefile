PYTHON ?= python3
VENV ?= .venv
BIN := "$(abspath $(VENV))"/bin
CLIENTS ?= $(VENV)/clients
TOOLS ?= $(VENV)/tools
WINE_HOME ?= $(VENV)/wine
REQUIRED := setup.cfg $(wildcard requirements/*.txt)
NATIVE := setup.py $(wildcard models/kernels/csrc/*.* models/kernels/csrc/*/*.*)
# The package takes a range of torch versions; development and CI use this one.
# Older Macs lack it. On Linux, PyPI's comes with 3 GB of CUDA, so with no GPU PyTorch's is used.
TORCH := $(if $(filter Darwin,$(shell uname -s)),,torch==2.13.0)
CPU_TORCH ?= https://download.pytorch.org/whl/cpu
CUDA_IS_WASTED := $(if $(wildcard /dev/nvidiactl /dev/dxg),,$(filter Linux,$(shell uname -s)))
TOO_OLD := beamchat needs Python 3.11 or later. Name one, as in: make chat PYTHON=python3.12
# Few of the installed modules are ever imported, so each is compiled on first use instead.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: chat serve test pytest test-windows test-systems clients templates oracle vocabularies mixture lint types docs

chat: $(VENV)/.installed
	@$(BIN)/beamchat chat

serve: $(VENV)/.installed
	@$(BIN)/beamchat serve

# mypy uses one core, so it runs beside the tests.
test: lint
	@$(MAKE) --no-print-directory --jobs 2 types pytest

pytest: $(VENV)/.installed-dev
	$(BIN)/pytest -q --numprocesses 2 --dist worksteal

# The Windows wheel under Wine: its answers beside Linux's, then the tests. It takes wine and
# micromamba. To run only some: make test-windows TESTS=tests/test_cli.py
test-windows: $(VENV)/.installed-dev $(TOOLS)/.installed-tools
	$(TOOLS)/bin/python tests/windows/wine.py $(WINE_HOME)
	cd tests && $(BIN)/python -m support.checkpoints $(abspath $(WINE_HOME))/models
	WINE_HOME=$(abspath $(WINE_HOME)) $(BIN)/pytest -q tests/windows/check_answers.py
	$(WINE_HOME)/pytest -q --numprocesses 2 --dist worksteal --timeout 300 -m 'not real_model' $(TESTS)

# The kernels built by clang and tested, then compiled for Macs and Arm; the wheels' workflow.
test-systems: $(VENV)/.installed-dev $(TOOLS)/.installed-tools
	TOOLS=$(abspath $(TOOLS)) $(BIN)/pytest -q tests/models/kernels/check_systems.py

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
	mkdir -p $(VENV)/typecheck && ln -sfn "$(CURDIR)" $(VENV)/typecheck/beamchat
	cd $(VENV)/typecheck && $(BIN)/mypy --config-file "$(CURDIR)"/pyproject.toml \
		beamchat/__init__.py beamchat/__main__.py beamchat/cli.py beamchat/chat beamchat/models

docs: $(VENV)/.installed
	$(BIN)/python docs/scripts/reference.py

$(VENV)/bin/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "$(TOO_OLD)")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: $(REQUIRED) $(NATIVE) | $(VENV)/bin/pip
ifdef CUDA_IS_WASTED
	$(BIN)/pip install --quiet --no-deps --retries 1 --index-url $(CPU_TORCH) $(TORCH) \
		|| echo "No CPU build of torch came from $(CPU_TORCH), so PyPI's is taken."
endif
	$(BIN)/pip install --quiet $(TORCH) --editable '.[embeddings,pdf,serve]'
	touch $@

$(VENV)/.installed-dev: $(REQUIRED) $(NATIVE) | $(VENV)/bin/pip
	$(BIN)/pip install --quiet --no-compile $(TORCH) --editable '.[dev]'
	touch $@ $(VENV)/.installed

$(CLIENTS)/.installed-clients: $(REQUIRED) $(NATIVE)
	$(PYTHON) -m venv $(CLIENTS)
	$(CLIENTS)/bin/pip install --quiet --no-compile $(TORCH) --editable '.[embeddings,serve,transformers]' \
		hypothesis pytest instructor langchain-openai llm 'lm-eval[api]' openai openai-agents \
		'pydantic-ai-slim[openai]'
	$(CLIENTS)/bin/pip install --quiet --no-compile --no-deps open-webui
	touch $@

$(TOOLS)/.installed-tools: pyproject.toml
	$(PYTHON) -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet check-jsonschema cibuildwheel 'setuptools>=70.1' \
		$$(grep -o 'ziglang==[0-9.]*' pyproject.toml)
	touch $@
