PYTHON ?= python3
PYTHON_VERSION ?= $(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
UV := .venv-uv/bin/uv
INSTALL := $(UV) pip install -q --python $(VENV)
GROUP ?= dev
DEV_GROUP_TESTS := tests/conformance tests/evaluation/test_trec.py tests/llama_index_adapter/test_where.py

.PHONY: demo test test-latest test-installs check

demo: $(VENV)/demo.stamp
	$(BIN)/fanfuse ask "What does the L12-B7 cost, and how many days do I have to return it?" \
		examples/shop --description "catalogue and help pages of a lamp shop" \
		--model HuggingFaceTB/SmolLM2-360M-Instruct --top-k 4

test: $(VENV)/$(GROUP).stamp
	$(BIN)/python -m pytest $(ARGS)

# The tests that need no model, server or third-party vector store, on the newest Python.
test-latest:
	$(MAKE) test PYTHON_VERSION=3.15 VENV=.venv-3.15 GROUP=test \
		ARGS='-m "not real" $(addprefix --ignore=,$(DEV_GROUP_TESTS)) $(ARGS)'

test-installs: $(VENV)/dev.stamp
	$(BIN)/python -m pytest tests/installs/test_installs.py $(ARGS)

check: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# uv finds or downloads PYTHON_VERSION, whichever version `python3` is.
$(UV):
	$(PYTHON) -m venv .venv-uv
	.venv-uv/bin/pip install -q uv

# On Linux, PyPI's PyTorch includes gigabytes of CUDA. TORCH_INDEX selects another build.
$(VENV)/base.stamp: | $(UV)
	$(UV) venv -q --clear --python $(PYTHON_VERSION) $(VENV)
	$(if $(TORCH_INDEX),$(INSTALL) --default-index $(TORCH_INDEX) torch)
	touch $@

$(VENV)/demo.stamp: $(VENV)/base.stamp pyproject.toml
	$(INSTALL) -e ".[cli,local]"
	touch $@

$(VENV)/dev.stamp $(VENV)/test.stamp: $(VENV)/base.stamp pyproject.toml
	$(INSTALL) -e ".[langchain,llama-index,opensearch,cli,local,eval,server]" --group $(basename $(@F))
	touch $@
