PYTHON ?= python3
PYTEST_FLAGS ?= --numprocesses auto --maxprocesses 4 --dist worksteal
WARN_NO_LIBTPU = echo "WARNING: libtpu could not be installed, so the tests that compile for a TPU cannot run." >&2

# Python then compiles the modules that are used, once.
unexport PYTHONDONTWRITEBYTECODE
UV_INSTALL = .venv/bin/uv pip install --quiet --python

.PHONY: demo test test-all test-full test-optimized test-cuda test-jax lint

demo: .venv/installed
	.venv/bin/structxl demo

test: .venv/installed
	.venv/bin/pytest $(PYTEST_FLAGS) -m "not full and not cuda" --ignore tests/versions/test_two_devices.py

test-all: test test-full test-optimized

test-full: .venv-full/installed
	.venv-full/bin/python -m pytest $(PYTEST_FLAGS) -m "full and not optimized" -rsfE

# With XLA's own optimization level, which tests/conftest.py lowers for all other tests.
test-optimized: .venv-full/installed
	XLA_FLAGS= .venv-full/bin/python -m pytest $(PYTEST_FLAGS) -m optimized -rsfE

# Compiles for an H100, and needs none. The wheels take 4 GB.
test-cuda: .venv-cuda/installed
	XLA_FLAGS= JAX_ENABLE_COMPILATION_CACHE=false .venv-cuda/bin/python -m pytest tests/cuda -rsfE

lint: .venv/installed
	.venv/bin/ruff check
	.venv/bin/ruff format --check
	.venv/bin/mypy
	.venv/bin/lint-imports

# A short run on other versions of JAX than the pinned one, each in a new environment. These need Python 3.12,
# which uv finds or downloads. PYENV_VERSION lets it find one of pyenv's.
JAX_VERSIONS = 0.11.2 newest
test-jax: $(addprefix test-jax-,$(JAX_VERSIONS))
test-jax-%: .venv/installed
	PYENV_VERSION=3.12 .venv/bin/uv venv --quiet --clear --python 3.12 .venv-jax/$*
	$(UV_INSTALL) .venv-jax/$* --upgrade --requirement pyproject.toml --extra onnx \
		pytest hypothesis psutil $(if $(filter newest,$*),,jax==$*)
	.venv-jax/$*/bin/python -m pytest tests/versions tests/models/test_fused_attention.py

.venv/installed: requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "StructXL needs Python 3.11 or newer: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --constraint requirements.txt uv
	$(UV_INSTALL) .venv --requirement requirements.txt --editable .
	touch $@

# Apart from .venv, since every process would load these libraries.
.venv-cuda/installed: .venv/installed requirements-cuda.txt
	$(PYTHON) -m venv .venv-cuda
	$(UV_INSTALL) .venv-cuda --requirement requirements.txt --requirement requirements-cuda.txt --editable .
	touch $@

# Apart from .venv, so that libtpu stays out of that: wherever libtpu is installed, JAX looks for a TPU.
# PyTorch comes through pip, whose settings may name a build for CPUs, which uv would not find.
.venv-full/installed: .venv/installed requirements-full.txt requirements-optimum.txt requirements-tpu.txt
	$(PYTHON) -m venv .venv-full
	.venv-full/bin/pip install --quiet --no-compile --no-deps --constraint requirements-full.txt torch
	$(UV_INSTALL) .venv-full --requirement requirements.txt --requirement requirements-full.txt --editable .
	$(UV_INSTALL) .venv-full --no-deps --target .venv-full/optimum --requirement requirements-optimum.txt
	$(UV_INSTALL) .venv-full --requirement requirements-tpu.txt || $(WARN_NO_LIBTPU)
	touch $@
