PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# On Arm Linux, later releases of torch bring gigabytes of CUDA libraries that only a GPU can use.
ifeq ($(shell uname -sm)$(shell command -v nvidia-smi),Linux aarch64)
TORCH := torch==2.9.1 torchvision==0.24.1
endif

.PHONY: demo test test-floors lint install

demo: $(VENV)/.installed
	$(BIN)/facereduce pack models/samples -o out/shards --overwrite
	$(BIN)/facereduce faces out/shards -o out/faces --overwrite
	$(BIN)/facereduce cat out/faces
	$(BIN)/facereduce report out/faces -o out/report.html

test: $(VENV)/data/.installed
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

# Every command, on the lowest versions that pyproject.toml allows, but for torch, whose builds take gigabytes.
test-floors: $(VENV)/.installed-test
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --only-binary :all: --target $(VENV)/floors \
		$$(sed -nE '/^dependencies/,/^]/ s/^ *"([a-z0-9-]+)>=([0-9.]+)".*/\1==\2.*/p' pyproject.toml | grep -v '^torch=')
	PYTHONPATH=$(abspath $(VENV))/floors $(BIN)/python -m pytest tests/test_paths.py

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -e . $(TORCH)
	touch $@

# Ray Data and the loaders of data sets bring pandas, which Arrow would then import in each of the tests' many processes.
# So they get an environment of their own, which also sees this one's packages.
$(VENV)/data/.installed: $(VENV)/.installed-test
	$(BIN)/python -m venv --without-pip $(VENV)/data
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> $$(echo $(VENV)/data/lib/*/site-packages)/outer.pth
	$(VENV)/data/bin/python -m pip install --quiet -e '.[ray-data,test-data]' $(TORCH)
	touch $@

$(VENV)/.installed-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -e '.[$*]' $(TORCH)
	touch $@
