# make repro                  run the pipeline
#   PRESET=smoke              under a preset, in its own copy, runs/<preset>/
#   JOBS=2                    with that many stages at a time
# make reproduction           run the paper preset, and write docs/reproduction.md from it
# make pretrained             copy the models that the wheel carries from the default run and the proved preset
# make docs                   build the manual into build/manual/
# make test                   lint, types, import layers and tests
# make long-checks            clean installs, a cluster in network namespaces, a full disk and 50 random kills
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)

REPRO = $(if $(JOBS),aeshield repro --jobs $(JOBS),dvc repro)

.PHONY: repro reproduction pretrained docs test long-checks lint pytest install

repro: install
ifdef PRESET
	.venv/bin/python -m stages preset "$(PRESET)"
	cd "runs/$(PRESET)" && $(REPRO)
ifneq ($(PRESET),smoke)
	cp "runs/$(PRESET)/metrics/results.csv" "docs/results/$(PRESET).csv"
	for table in game noise proofs; do file="runs/$(PRESET)/metrics/$$table.csv"; \
	  test "$$(wc -l < "$$file")" -lt 2 || cp "$$file" "docs/results/$(PRESET)_$$table.csv"; done
endif
else
	.venv/bin/$(REPRO)
endif

reproduction:
	$(MAKE) repro PRESET=paper
	.venv/bin/python -m reproduction runs/paper

pretrained: install
	.venv/bin/python -m reproduction.ship

docs: install
	.venv/bin/mkdocs build --strict

test: install
	$(MAKE) --jobs 2 lint docs pytest

long-checks: install
	.venv/bin/pytest -m long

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
	.venv/bin/python -m stages page
	touch $@
