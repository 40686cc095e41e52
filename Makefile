# Every target sets up what it needs.
PYTHON ?= python3
MAMBA ?= micromamba
# What the tests run on: the `checkout`, or the `wheel` that `make dist` builds.
ON = checkout

# Python compiles and keeps the modules that are imported, a small part of those installed.
export PIP_COMPILE = false
unexport PYTHONDONTWRITEBYTECODE

NATIVE := CMakeLists.txt $(wildcard csrc/*.* csrc/*/*.*)
SOURCES := $(shell find benchmarks configs docs examples salient tests -type f -not -name '*.pyc')
# The sdist without its package, so that tests that run there can import only an installed one.
UNPACKED := build/unpacked
GRAPHBOLT := build/graphbolt
LOWEST := build/lowest
# The Triton that comes with the oldest torch that we support.
OLDEST_TRITON := build/triton-3.3.1

ifeq ($(ON),checkout)
  VENV := .venv
  PEER := .peer
  PACKAGE := --editable .
  PACKAGE_NEEDS := pyproject.toml $(NATIVE)
  TESTED := .
else ifeq ($(ON),wheel)
  VENV := build/venv
  PEER := build/peer
  PACKAGE := $$(echo dist/*.whl)
  PACKAGE_NEEDS := $(UNPACKED)/PKG-INFO
  TESTED := $(UNPACKED)
else
  $(error ON must be checkout or wheel, but is '$(ON)')
endif

# Both take an environment. pip would keep an earlier wheel of the same version.
install = $(1)/bin/pip uninstall -qq --yes salient-gnn && $(1)/bin/pip install -q
python = cd $(TESTED) && $(2) "$(CURDIR)/$(1)/bin/python"
standin = PYTHONPATH="$(CURDIR)/$(TESTED)/tests/standin/site$(1)" STANDIN_CACHE="$(CURDIR)/build/standin"

.PHONY: demo test test-fast test-slow test-peer test-lowest test-package lint docs format dist clean
.PHONY: test-cuda test-cuda-short test-cuda-newest test-cuda-oldest bench-counts
.PHONY: sanitize sanitize-short fuzz soak bench bench-labor gpu-check gpu-wheels

demo: $(VENV)/.package
	$(VENV)/bin/salient train

test: $(VENV)/.tools
	$(call python,$(VENV)) -m pytest $(ARGS)

test-fast: $(VENV)/.tools
	$(call python,$(VENV)) -m pytest -m "not slow" $(ARGS)

test-slow: $(VENV)/.tools
	$(call python,$(VENV)) -m pytest -m slow $(ARGS)

lint: $(VENV)/.tools
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports --no-cache --no-logo
	$(VENV)/bin/vulture
	$(VENV)/bin/mypy
	$(VENV)/bin/clang-format --dry-run --Werror $(filter csrc/%,$(NATIVE))
	$(VENV)/bin/cmake -S . -B build/lint --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
		-DSALIENT_WERROR=ON -DPython_EXECUTABLE="$(CURDIR)/$(VENV)/bin/python"
	$(VENV)/bin/cmake --build build/lint --parallel 2

docs: $(VENV)/.tools
	$(VENV)/bin/mkdocs build

format: $(VENV)/.tools
	$(VENV)/bin/ruff format .
	$(VENV)/bin/ruff check --fix .
	$(VENV)/bin/clang-format -i $(filter csrc/%,$(NATIVE))

sanitize: $(VENV)/.tools
	$(call python,$(VENV)) -m tests.sanitize $(ARGS)

sanitize-short: $(VENV)/.tools
	$(call python,$(VENV)) -m tests.sanitize --short

fuzz: $(VENV)/.tools
	$(call python,$(VENV)) -m pytest tests/fuzz --scale 5 $(ARGS)

soak: $(VENV)/.tools
	$(call python,$(VENV)) -m pytest tests/soak --scale 50 --capture no $(ARGS)

# The tests again, beside pyg-lib and torch-sparse and on an older torch.
test-peer: export SALIENT_REQUIRE_PEER = 1
test-peer: $(PEER)/.package
	$(call python,$(PEER)) -m pytest -m "not slow" $(ARGS)

# The tests that need a GPU, on imitation cards that run the kernels' PTX on the CPU.
test-cuda: test-cuda-newest test-cuda-oldest

test-cuda-newest: $(VENV)/.tools
	$(call python,$(VENV),$(call standin)) -m pytest -m gpu $(ARGS)

test-cuda-oldest: $(PEER)/.package $(OLDEST_TRITON)
	$(call python,$(PEER),$(call standin,:$(CURDIR)/$(OLDEST_TRITON))) -m pytest -m gpu $(ARGS)

# This much executes every kernel and every command.
test-cuda-short: $(VENV)/.tools
	$(call python,$(VENV),$(call standin)) -m pytest -m "gpu and not slow" tests/standin \
		tests/kernels/test_layers.py tests/pipeline/test_residency.py tests/training/test_on_cuda.py

# The tests on the oldest version that pyproject.toml allows of each dependency. torch's is the
# peer's. Triton is left out: the one that goes with that torch cannot interpret the kernels.
test-lowest: export CONDA_PREFIX = $(CURDIR)/$(LOWEST)
test-lowest: $(LOWEST)/.package
	$(call python,$(LOWEST)) -m pytest --ignore tests/training/test_capture.py $(ARGS)

bench: $(PEER)/.package
	$(call python,$(PEER)) -m benchmarks $(ARGS)

bench-counts: $(VENV)/.tools
	$(call python,$(VENV),$(call standin) STANDIN_GIGABYTES=80) -m benchmarks gpu_counts $(ARGS)

bench-labor: $(PEER)/.package $(GRAPHBOLT)/.environment
	GRAPHBOLT_PYTHON=$(GRAPHBOLT)/bin/python $(PEER)/bin/python -m benchmarks labor $(ARGS)

# For a GPU machine's own environment, which may have no network. It installs build/wheels too.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)

# Run where there is a network: the WHEELS that the GPU machine lacks, for its version of Python.
# pydantic brings its dependencies, since it works with only one version of its core.
WHEELS = chardet isal
GPU_PYTHON = 3.12
download = $(PYTHON) -m pip download -q --only-binary :all: --python-version $(GPU_PYTHON) \
	--platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 -d build/wheels
gpu-wheels:
	rm -rf build/wheels
	$(download) --no-deps $(WHEELS)
	$(download) pydantic

dist: $(UNPACKED)/PKG-INFO

# The sdist is the repository less its own upkeep, and each way to install gives a working command.
test-package: dist
	git ls-files ':!.ci' ':!.gitignore' | sort >build/tracked.txt
	tar -tf dist/*.tar.gz | cut -d/ -f2- | grep -vx PKG-INFO | sort | diff build/tracked.txt -
	.ci/try-install $(PYTHON) dist/*.tar.gz
	.ci/try-install $(PYTHON) dist/*.whl
	.ci/try-install $(PYTHON) "git+file://$(CURDIR)"

clean:
	rm -rf .venv .peer build dist

build/frontend/bin/pyproject-build:
	$(PYTHON) -m venv build/frontend
	build/frontend/bin/pip install -q build

# The frontend builds the sdist, and then the wheel from that.
$(UNPACKED)/PKG-INFO: pyproject.toml README.md $(NATIVE) $(SOURCES) | build/frontend/bin/pyproject-build
	rm -rf dist $(UNPACKED)
	build/frontend/bin/pyproject-build --quiet
	mkdir $(UNPACKED)
	tar -xf dist/*.tar.gz -C $(UNPACKED) --strip-components 1
	rm -r $(UNPACKED)/salient
	touch $@

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.package: $(PACKAGE_NEEDS) constraints.txt | $(VENV)/bin/python
	$(call install,$(VENV)) --constraint constraints.txt $(PACKAGE)
	touch $@

$(VENV)/.tools: $(PACKAGE_NEEDS) constraints.txt | $(VENV)/bin/python
	$(call install,$(VENV)) --constraint constraints.txt $(PACKAGE)"[test,lint]"
	touch $(VENV)/.package $@

$(PEER)/.environment $(LOWEST)/.environment: benchmarks/peer.yml
$(GRAPHBOLT)/.environment: benchmarks/graphbolt.yml
$(PEER)/.environment $(LOWEST)/.environment $(GRAPHBOLT)/.environment:
	$(MAMBA) create --yes --quiet --prefix "$(CURDIR)/$(@D)" --file $<
	touch $@

$(PEER)/.package: $(PEER)/.environment $(PACKAGE_NEEDS)
	$(call install,$(PEER)) $(PACKAGE)"[test]"
	touch $@

$(OLDEST_TRITON): | $(PEER)/.package
	$(PEER)/bin/pip install -q --no-deps --target $@ triton==$(subst triton-,,$(@F))

$(LOWEST)/.package: $(LOWEST)/.environment $(PACKAGE_NEEDS)
	sed -nE '/^dependencies/,/^]/s/.*"(.+)>=([0-9.]+).*/\1==\2/p' pyproject.toml \
		| grep -v '^torch==' >$(LOWEST)/floors.txt
	$(call install,$(LOWEST)) --constraint $(LOWEST)/floors.txt $(PACKAGE)"[test]"
	$(LOWEST)/bin/pip uninstall -qq --yes triton
	touch $@
