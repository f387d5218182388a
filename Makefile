PYTHON ?= python3
BIN := .venv/bin
# The benchmarks' data: the table of the footwear photos, those of the other photo sets, and the folder of the feature tables.
FOOTWEAR ?= data/footwear/labels.csv
PHOTOS ?= data/grocery/labels.csv data/furniture/labels.csv data/blood/labels.csv
TABLES ?= data/tables

.PHONY: install demo test test-quick test-download test-gpu lint notebooks bench bench-serving results study

install: .venv/.installed

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[export,serve,tune,wandb,dev]'
	touch $@

demo: install
	$(BIN)/mdc run letter --out runs/demo --recipe paper --model.backbone small --trainer.max_epochs 3

test: install
	$(BIN)/pytest --numprocesses 2 --quiet

test-quick: install
	$(BIN)/pytest --numprocesses 2 --quiet -m 'not slow and not gpu and not download'

test-download: install
	MDC_TEST_DOWNLOADS=1 $(BIN)/pytest --quiet -m download

# It installs nothing, since a GPU node may have no network. Without a .venv, it uses the active environment.
test-gpu: RUN = $(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON))
test-gpu:
	$(RUN) -m pytest -m gpu --numprocesses auto --maxprocesses 6 --quiet
	$(RUN) benchmarks/speed.py random epoch

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

notebooks: install
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/jupyter execute notebooks/*.ipynb

bench: install
	$(BIN)/python benchmarks/speed.py $(FOOTWEAR)
	$(BIN)/python benchmarks/scale.py $(FOOTWEAR)
	$(BIN)/python benchmarks/start_up.py $(FOOTWEAR)
	$(BIN)/python benchmarks/short_script.py $(PHOTOS) $(FOOTWEAR)

bench-serving: install
	$(BIN)/mdc run $(FOOTWEAR) --out runs/serving --recipe scratch
	$(BIN)/mdc export runs/serving --out runs/serving.onnx
	$(BIN)/python benchmarks/serving.py runs/serving $(dir $(FOOTWEAR)) --onnx runs/serving.onnx

results: install
	$(BIN)/python benchmarks/quality.py runs/results --footwear $(FOOTWEAR) --photos $(PHOTOS) --tables $(TABLES)
	$(BIN)/python benchmarks/tables.py $(TABLES)
	$(BIN)/python benchmarks/heads.py $(PHOTOS) $(FOOTWEAR)
	$(BIN)/python benchmarks/compact.py runs/results $(PHOTOS)
	$(BIN)/python benchmarks/audit.py $(firstword $(PHOTOS)) $(FOOTWEAR) --seeds 1
	$(BIN)/python benchmarks/honesty.py $(FOOTWEAR)

study: install
	$(BIN)/mdc compare letter --out runs/study/letter $(STUDY)
	$(BIN)/mdc compare $(FOOTWEAR) --out runs/study/footwear $(STUDY)
	$(BIN)/mdc compare letter --out runs/study/letter-resnet18 --methods M-Head IMAM --seeds 0
	$(BIN)/mdc compare $(FOOTWEAR) --out runs/study/footwear-resnet18 --methods M-Head IMAM --seeds 0

STUDY := --model.backbone small --data.batch_size 64 --tune.trials 4 --schedule.epochs 8 \
	--stages.student-classifier.schedule.epochs 4
