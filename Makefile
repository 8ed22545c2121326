# A thin layer over the noisydt command: GAME=Pong becomes --game=Pong, and so on.

PYTHON := python3
VENV := .venv
DOPAMINE_VENV := .venv-dopamine
D3RLPY_VENV := .venv-d3rlpy

data := GAME NOISE RATIO SOURCE STORE STEPS SEED REPLAY_RUN STRENGTH UNIT HEAD WORKERS BEAM
training := RECIPE MAX_STEPS SET
scoring := PROTOCOL EPISODES TARGET FINAL_ONLY MAX_EPISODE_STEPS
dataset_variables := $(data)
train_variables := DATASET OUT SEED $(training)
eval_variables := RUN OUT SEED VIDEO CURVE CURVE_TARGETS TEMPERATURE TEST_NOISE TEST_STRENGTH $(scoring)
tune_variables := $(data) $(training) $(scoring) SEEDS OUT VARY_DATA SCHEDULER DRY_RUN
study_variables := $(tune_variables) TEST_NOISE
report_variables := STUDY
record_variables := GAME OUT STEPS CHECKPOINTS SEED WORKERS
demo_variables := OUT
ls_variables := STORE
info_variables := DATASET
rm_variables := DATASET
verify_variables := DATASET
preview_variables := DATASET OUT
commands := dataset train eval study tune report record demo ls info verify preview rm
positional := DATASET RUN STUDY
switches := FINAL_ONLY VARY_DATA DRY_RUN

# A misspelt or empty variable is an error, never ignored.
from = $(foreach name,$(2),$(if $(filter $(1),$(firstword $(origin $(name)))),$(name)))
accepted := $(sort $(foreach goal,$(MAKECMDGOALS),$($(goal)_variables)))
typed := $(call from,command,$(.VARIABLES))
inherited := $(strip $(foreach name,$(call from,environment,$(accepted)),$(if $(value $(name)),$(name))))
unknown := $(filter-out $(accepted) PYTHON VENV,$(typed))
empty := $(strip $(foreach name,$(typed),$(if $(value $(name)),,$(name))))
ifneq ($(accepted),)
$(if $(unknown),$(error make $(MAKECMDGOALS) does not take $(unknown). It takes $(accepted)))
$(if $(empty),$(error $(empty) is empty. Give it a value, or leave it out))
endif

# Values reach the command as typed: neither make nor the shell expands them.
unexport $(typed) $(inherited)
MAKEOVERRIDES :=
quote = '$(subst ','\'',$(1))'
flag = --$(shell echo $(1) | tr A-Z_ a-z-)
yes := 1 y yes Yes YES true True TRUE on
no := 0 n no No NO false False FALSE off
switch = $(if $(filter $(yes),$(value $(1))),$(call flag,$(1)),$(if $(filter $(no),$(value $(1))),,$(error Write $(1)=1 or $(1)=0)))
option = $(if $(filter $(1),$(positional)),,$(call flag,$(1))=)$(call quote,$(value $(1)))
argument = $(call $(if $(filter $(1),$(switches)),switch,option),$(1))

.PHONY: help setup test test-install conformance lint bench gpu-check $(commands)
.NOTPARALLEL:

help:
	@echo 'make demo                                            the whole job on sample data'
	@echo 'make dataset GAME=Seaquest NOISE=speckle RATIO=0.6   shards to a store'
	@echo 'make train RECIPE=fast                               a store to checkpoints'
	@echo 'make eval                                            checkpoints to a score'
	@echo 'make eval CURVE=curve.png                            and whether it obeys its target'
	@echo 'make study, tune, report                             see docs/studies.md'
	@echo 'make setup, test, lint, conformance                  see docs/development.md'

$(commands): $(VENV)/.installed
	@$(if $(inherited),echo 'Taking $(inherited) from the environment.' >&2)
	@$(VENV)/bin/noisydt $@ $(foreach name,$(filter $(typed) $(inherited),$($@_variables)),$(call argument,$(name)))

setup: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@echo 'Installing into $(VENV). This takes a few minutes, once.' >&2
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("noisydt needs Python 3.11 or newer. Name one: make PYTHON=python3.11")'
	@$(PYTHON) -m venv $(VENV)
	@$(VENV)/bin/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]' >&2
	@touch $@

test: $(VENV)/.installed
	$(VENV)/bin/python -m pytest

test-install: $(VENV)/.installed
	$(VENV)/bin/python -m pytest -m install

lint: $(VENV)/.installed
	$(VENV)/bin/python -m ruff check .
	$(VENV)/bin/python -m ruff format --check .
	$(VENV)/bin/python -m mypy

conformance: $(VENV)/.installed $(DOPAMINE_VENV)/.installed
	DOPAMINE_PYTHON=$(DOPAMINE_VENV)/bin/python $(VENV)/bin/python -m pytest -m conformance

bench: $(VENV)/.installed $(D3RLPY_VENV)/.installed
	$(VENV)/bin/python -m benchmarks --d3rlpy=$(D3RLPY_VENV)/bin/python $(ONLY)

gpu-check: $(VENV)/.installed
	$(VENV)/bin/python -m benchmarks.gpu

$(D3RLPY_VENV)/.installed:
	$(PYTHON) -m venv $(D3RLPY_VENV)
	$(D3RLPY_VENV)/bin/python -m pip install --quiet $$(grep ^torch== constraints.txt) d3rlpy==2.8.1
	touch $@

$(DOPAMINE_VENV)/.installed: Makefile
	$(PYTHON) -m venv $(DOPAMINE_VENV)
	$(DOPAMINE_VENV)/bin/python -m pip install --quiet dopamine-rl==4.1.2 tensorflow-datasets==4.9.10 importlib-resources
	touch $@
