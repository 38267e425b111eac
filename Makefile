# Needs only Python, make and git. Everything is installed inside this folder.
PYTHON ?= python3
# torch_xla has no wheel for newer ones.
PYTHON_VERSION ?= >=3.11,<3.14
VENV ?= .venv
EXTRAS ?= jax,torch,xla
# The tests spend part of their time waiting, so three of them fit on two cores.
JOBS ?= 3
UV := $(shell command -v uv 2>/dev/null || echo .tools/bin/uv)
BIN := $(VENV)/bin
FRONT_END := $(shell git ls-files labextension 2>/dev/null)
# With an NVIDIA driver, JAX gets the plugin for torch's CUDA, unless EXTRAS names one.
FOR_JAX := $(if $(findstring cuda,$(EXTRAS)),,$(if $(findstring jax,$(EXTRAS)),$(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda)))
WITH_PLUGIN = $(EXTRAS),$$($(BIN)/python -c 'from devwidget.frameworks import cuda_wheels; print(cuda_wheels.jax_extra())')

# Without cached bytecode, each worker would compile torch again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick test-all soak lint benchmark uv FORCE

demo: $(VENV)/.demo
	$(BIN)/jupyter lab notebooks/quickstart.ipynb $(LAB_ARGS)

test: $(VENV)/.test
	$(BIN)/pytest -n $(JOBS) -m "not exhaustive" $(PYTEST_ARGS)

quick: $(VENV)/.test
	$(BIN)/pytest -n $(JOBS) -m "(shared or not kernel) and not exhaustive" $(PYTEST_ARGS)

test-all:
	.ci/run
	.ci/run rest

soak: $(VENV)/.test
	DEVWIDGET_SOAK=1 $(BIN)/pytest --timeout 0 -m exhaustive tests/host/session/test_state_machine.py tests/host/processes/test_leaks.py

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform win32 --cache-dir .mypy_cache/win32
	$(BIN)/lint-imports

benchmark: $(VENV)/.test
	$(UV) venv --allow-existing --python $(BIN)/python .venv-peers
	$(UV) pip install --python .venv-peers ipyparallel dill numpy --constraints <($(UV) pip freeze --python $(VENV) --exclude-editable) torch
	$(BIN)/python benchmarks/run.py --peers .venv-peers/bin/python $(BENCHMARK_ARGS)
benchmark: SHELL := bash

uv: $(UV)
	@echo $(UV)

.tools/bin/uv:
	$(PYTHON) -m pip install --quiet --target .tools uv || ($(PYTHON) -m venv .tools && .tools/bin/pip install --quiet uv)

$(BIN)/python: | $(UV)
	$(UV) venv --python "$(PYTHON_VERSION)" $(VENV)

# Rewritten only when the choice changes, which then installs again.
$(VENV)/extras: FORCE | $(BIN)/python
	@echo '$(EXTRAS) $(FOR_JAX)' | cmp -s - $@ || echo '$(EXTRAS) $(FOR_JAX)' > $@

$(VENV)/.%: pyproject.toml $(FRONT_END) $(VENV)/extras | $(BIN)/python
	$(UV) pip install --python $(VENV) --editable ".[lab,$(EXTRAS)]" --group $*
	$(if $(FOR_JAX),$(UV) pip install --python $(VENV) --editable ".[$(WITH_PLUGIN)]")
	touch $@
