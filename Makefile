# make repro [PRESET=smoke]   run the pipeline; a preset runs in its own copy, runs/<preset>/
# make reproduction           run the paper preset, and write docs/reproduction.md from it
# make test                   lint, types, import layers and tests
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro reproduction test lint pytest install

repro: install
ifdef PRESET
	.venv/bin/python -m stages.tools.preset "$(PRESET)"
	cd "runs/$(PRESET)" && dvc repro
ifneq ($(PRESET),smoke)
	cp "runs/$(PRESET)/metrics/results.csv" "docs/results/$(PRESET).csv"
endif
else
	.venv/bin/dvc repro
endif

reproduction:
	$(MAKE) repro PRESET=paper
	.venv/bin/python -m reproduction runs/paper

test: install
	$(MAKE) --jobs 2 lint pytest

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	PYTHONPATH=. .venv/bin/lint-imports

pytest: install
	.venv/bin/pytest --numprocesses 2 --dist loadfile

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --constraint constraints.txt --editable ".[dev]"
	.venv/bin/python -m stages.tools.page
	touch $@
