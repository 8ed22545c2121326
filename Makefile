# A thin layer over the noisydt command: GAME=Pong becomes --game=Pong, and so on.

version = $(shell cat .python-version)
PYTHON = python$(version)
VENV := .venv
DOPAMINE_VENV := .venv-dopamine
PEERS := .venv-d3rlpy/.installed .venv-torchrl/.installed .venv-imagecorruptions/.installed
readers := $(shell grep -E '^(torch|zarr)==' constraints.txt)
d3rlpy_packages := $(readers) d3rlpy==2.8.1
torchrl_packages := $(readers) torchrl==0.15.1
imagecorruptions_packages := imagecorruptions==1.1.2 albumentations==2.0.8 'setuptools<80'

commands := dataset train eval export runs study tune report record demo ls info verify preview rm export-minari

# Values reach the command as typed: neither make nor the shell expands them.
typed := $(filter-out PYTHON VENV,$(foreach name,$(.VARIABLES),$(if $(filter command,$(origin $(name))),$(name))))
unexport $(typed)
MAKEOVERRIDES :=
# A line break would end the recipe's line, so the shell puts it back.
define line_break


endef
export line_break
quote = '$(subst $(line_break),'"$$line_break"',$(subst ','\'',$(1)))'
assignments = $(foreach name,$(typed),$(call quote,$(name)=$(value $(name))))
is_recent = -c 'import sys; sys.exit(sys.version_info < tuple(map(int, "$(version)".split("."))))' 2>/dev/null
stop = { echo $(call quote,$(1)) >&2; exit 1; }

.PHONY: help setup test test-quick test-install conformance lint bench gpu-check $(commands)
.NOTPARALLEL:

help:
	@echo 'make demo                                            the whole job on sample data'
	@echo 'make dataset GAME=Seaquest NOISE=speckle RATIO=0.6   shards to a store'
	@echo 'make train RECIPE=fast                               a store to checkpoints'
	@echo 'make eval                                            checkpoints to a score'
	@echo 'make eval CURVE=curve.png                            and whether it follows its target'
	@echo 'make runs, export, export-minari                     see docs/library.md'
	@echo 'make study GAME=Pong COMPARE=context=1,4             several seeds of each, with verdicts'
	@echo 'make study, tune, report                             see docs/studies.md'
	@echo 'make setup, test, test-quick, lint                   see docs/development.md'

$(commands): $(VENV)/.installed
	@$(VENV)/bin/python -P -m noisydt.commands.make $@ $(call quote,$(MAKECMDGOALS)) $(assignments)

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) $(is_recent) || $(call stop,noisydt needs Python $(version). Install it or name it: make PYTHON=/path/to/python)
	@[ ! -e $(VENV)/bin/python ] || $(VENV)/bin/python $(is_recent) || $(call stop,$(VENV) has a Python older than $(version). Delete that folder and run make setup.)
	@echo 'Installing into $(VENV). This takes a few minutes, once.' >&2
	@$(PYTHON) -m venv $(VENV)
	@$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]' >&2
	@touch $@

test: $(VENV)/.installed
	$(VENV)/bin/python -m pytest

test-quick: $(VENV)/.installed
	$(VENV)/bin/python -m pytest -m quick

test-install: $(VENV)/.installed
	$(VENV)/bin/python -m pytest -m install

lint: $(VENV)/.installed
	$(VENV)/bin/python -m ruff check .
	$(VENV)/bin/python -m ruff format --check .
	$(VENV)/bin/python -m mypy

conformance: $(VENV)/.installed $(DOPAMINE_VENV)/.installed $(PEERS)
	DOPAMINE_PYTHON=$(DOPAMINE_VENV)/bin/python $(VENV)/bin/python -m pytest -m conformance

bench: $(VENV)/.installed $(PEERS)
	$(VENV)/bin/python -m benchmarks $(ONLY)

gpu-check: $(VENV)/.installed
	$(VENV)/bin/python -m benchmarks.gpu

$(PEERS): .venv-%/.installed: Makefile
	$(PYTHON) -m venv --clear .venv-$*
	.venv-$*/bin/python -m pip install --quiet $($*_packages)
	touch $@

# Dopamine's replay buffer needs few of its dependencies, and pygame has no build for this Python.
# TensorFlow cannot be imported beside NumPy 2.6.
$(DOPAMINE_VENV)/.installed: Makefile
	$(PYTHON) -m venv --clear $(DOPAMINE_VENV)
	$(DOPAMINE_VENV)/bin/python -m pip install --quiet tensorflow==2.22.1 'numpy<2.6' tensorflow-datasets==4.9.10 gin-config pillow importlib-resources
	$(DOPAMINE_VENV)/bin/python -m pip install --quiet --no-deps dopamine-rl==4.1.2
	touch $@
