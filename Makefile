# make run                          the demo, or whatever config/config.yaml describes
# make run BIDS=/data/study         your own scans; also OUT=, CONFIG=, TARGET= and CORES=
# make test                         the tests; `make test-slow` runs the long ones
# make lint                         formatting, style and types
# make benchmark SCANS=/data/scans  the tables of docs/speed.md
# make lock                         pin the latest versions that pyproject.toml admits
# make test-gpu-host                the training tests, on a GPU host's Python 3.12 and torch 2.11
# make docs                         rewrite the config's schema and reference after a setting changes

# Any Python that can install uv.
PYTHON ?= python3
CORES ?= all
CONDA ?= $(shell command -v micromamba || echo conda)
BIN := .venv/bin
PEERS := .peers
PYTHON_VERSION := $(shell cat .python-version)
UV := .uv/bin/uv
INSTALL = $(UV) pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt
COMPILE = $(UV) pip compile --quiet --universal --python-version $(PYTHON_VERSION) --no-annotate --no-header
JOB_ENVIRONMENT := workflow/envs/cdhgc.yaml

# Paths reach the shell as variables, and Snakemake as YAML strings, whatever they contain.
# The spaces around a string keep Snakemake from stripping its quotation marks.
export CDHGC_BIDS := $(value BIDS)
export CDHGC_OUT := $(value OUT)
export CDHGC_CONFIG := $(value CONFIG)
export CDHGC_SCANS := $(value SCANS)
quoted = " \"$$(printf %s "$$$(1)" | sed 's/["\\]/\\&/g')\" "
SETTINGS = $(if $(value BIDS),bids=$(call quoted,CDHGC_BIDS) matrices=) \
           $(if $(value OUT),output=$(call quoted,CDHGC_OUT))

.PHONY: run test test-slow test-gpu-host lint benchmark docs lock

run: .venv/installed
	@$(BIN)/snakemake $(TARGET) --cores $(CORES) \
		$(if $(value CONFIG),--configfile "$$CDHGC_CONFIG") \
		$(if $(value BIDS)$(value OUT),--config $(SETTINGS))

test: .venv/installed-dev
	OMP_NUM_THREADS=1 GLIBC_TUNABLES=glibc.malloc.hugetlb=1 \
		$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
		--no-loadscope-reorder -m 'not slow'

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

test-gpu-host: | $(UV)
	$(UV) run --no-project --isolated --python 3.12 --with-requirements tests/training/requirements.txt \
		pytest tests/training --confcutdir tests/training

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/snakefmt --check workflow
	$(BIN)/mypy

benchmark: .venv/installed | $(PEERS)
	$(BIN)/python benchmarks/stages.py --peers $(PEERS) $(if $(value SCANS),--scans "$$CDHGC_SCANS")
	for name in large_scans training estimator interfaces planning; do \
		$(BIN)/python benchmarks/$$name.py || exit; \
	done

$(PEERS):
	$(CONDA) env create --yes --quiet --prefix $(CURDIR)/$@ --file benchmarks/peers.yml

docs: .venv/installed
	$(BIN)/python -m cdhgc.planning.reference

# Snakemake copies and hashes a job environment, so that file must contain its own pins.
lock: | $(UV)
	$(COMPILE) --upgrade --extra dev pyproject.toml --output-file constraints.txt
	sed '/- pip:/q' $(JOB_ENVIRONMENT) > .uv/environment.yaml
	echo snakemake snakemake-executor-plugin-slurm | tr ' ' '\n' > .uv/excludes.txt
	$(COMPILE) --constraint constraints.txt --excludes .uv/excludes.txt pyproject.toml --output-file .uv/jobs.txt
	sed 's/^/      - /' .uv/jobs.txt >> .uv/environment.yaml
	mv .uv/environment.yaml $(JOB_ENVIRONMENT)

# From /, because pyenv's python3 fails beside a .python-version that it has not installed.
$(UV):
	directory=$$PWD && cd / && $(PYTHON) -m venv "$$directory/.uv"
	.uv/bin/python -m pip install --quiet --disable-pip-version-check 'uv>=0.14'

# uv finds this Python version on the machine, or downloads it.
.venv/python-$(PYTHON_VERSION): | $(UV)
	$(UV) venv --quiet --clear --seed --no-project --python $(PYTHON_VERSION) .venv
	@touch $@

.venv/installed: pyproject.toml constraints.txt .venv/python-$(PYTHON_VERSION)
	@echo "Installing into .venv, which takes a minute or two the first time."
	@$(INSTALL) --editable .
	@$(BIN)/python -m compileall -q cdhgc
	@touch $@

.venv/installed-dev: .venv/installed
	@$(INSTALL) --editable '.[dev]'
	@$(UV) pip install --quiet --python $(BIN)/python --target .venv/numpy-stubs 'numpy==2.5.*'
	@touch $@
