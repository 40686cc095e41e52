# Every target sets up what it needs.
PYTHON ?= python3
MAMBA ?= micromamba

VENV := .venv
PEER := .peer
NATIVE := CMakeLists.txt $(wildcard csrc/*.* csrc/python/*.*)

.PHONY: demo test lint format sanitize fuzz soak test-peer bench gpu-check clean

demo: $(VENV)/.package
	$(VENV)/bin/salient train

test: $(VENV)/.tools
	$(VENV)/bin/python -m pytest $(ARGS)

lint: $(VENV)/.tools
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(filter csrc/%,$(NATIVE))
	$(VENV)/bin/cmake -S . -B build/lint --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
		-DSALIENT_WERROR=ON -DPython_EXECUTABLE="$(CURDIR)/$(VENV)/bin/python"
	$(VENV)/bin/cmake --build build/lint --parallel 2

format: $(VENV)/.tools
	$(VENV)/bin/ruff format .
	$(VENV)/bin/ruff check --fix .
	$(VENV)/bin/clang-format -i $(filter csrc/%,$(NATIVE))

sanitize: $(VENV)/.tools
	$(VENV)/bin/python -m tests.sanitize $(ARGS)

fuzz: $(VENV)/.tools
	$(VENV)/bin/python -m pytest tests/fuzz --scale 30 $(ARGS)

soak: $(VENV)/.tools
	$(VENV)/bin/python -m pytest tests/soak --scale 50 --capture no $(ARGS)

# The tests again, beside pyg-lib and torch-sparse and on an older torch.
test-peer: $(PEER)/.package
	SALIENT_REQUIRE_PEER=1 $(PEER)/bin/python -m pytest -m "not slow" $(ARGS)

bench: $(PEER)/.package
	$(PEER)/bin/python -m benchmarks $(ARGS)

# For a GPU machine's own environment, which may have no network.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)

clean:
	rm -rf $(VENV) $(PEER) build

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: pyproject.toml constraints.txt $(NATIVE) | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.tools: pyproject.toml constraints.txt $(NATIVE) | $(VENV)/bin/python
	$(VENV)/bin/pip install --quiet --constraint constraints.txt --editable ".[test,lint]"
	touch $(VENV)/.package $@

$(PEER)/.environment: benchmarks/peer.yml
	$(MAMBA) create --yes --quiet --prefix "$(CURDIR)/$(PEER)" --file $<
	touch $@

$(PEER)/.package: $(PEER)/.environment pyproject.toml $(NATIVE)
	$(PEER)/bin/pip install --quiet --editable ".[test]"
	touch $@
