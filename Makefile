PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# On Arm Linux, later releases of torch bring gigabytes of CUDA libraries that only a GPU can use.
ifeq ($(shell uname -sm)$(shell command -v nvidia-smi),Linux aarch64)
TORCH := torch==2.9.1 torchvision==0.24.1
endif

.PHONY: demo test lint install

demo: $(VENV)/.installed
	$(BIN)/facereduce pack models/samples -o out/shards --overwrite
	$(BIN)/facereduce faces out/shards -o out/faces --overwrite
	$(BIN)/facereduce cat out/faces
	$(BIN)/facereduce report out/faces -o out/report.html

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -e . $(TORCH)
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -e '.[$*]' $(TORCH)
	touch $@
