# make repro [PRESET=smoke]   run the pipeline; a preset runs in its own copy, runs/<preset>/
# make test                   lint, types, import layers and tests
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

.PHONY: repro test install

repro: install
ifdef PRESET
	.venv/bin/python -m stages.tools.preset "$(PRESET)"
	cd "runs/$(PRESET)" && dvc repro
else
	.venv/bin/dvc repro
endif

test: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	PYTHONPATH=. .venv/bin/lint-imports
	.venv/bin/pytest --numprocesses 2 --dist loadfile

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install --constraint constraints.txt --editable ".[dev]"
	.venv/bin/python -m stages.tools.page
	touch $@
