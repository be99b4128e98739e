PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint format fuzz-graphs check-models bench clean
.SECONDARY:

demo: $(VENV)/.extra-demo
	$(BIN)/samediff demo

test: $(VENV)/.group-test $(VENV)/.extra-plot
	$(BIN)/python -m pytest -q --numprocesses 2

lint: $(VENV)/.group-lint $(VENV)/.extra-plot
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.group-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Holds random graphs against the reference, with guard pages. SEEDS=start:stop picks others.
fuzz-graphs: $(VENV)/.group-test
	$(BIN)/python tests/fuzz_graphs.py $(or $(SEEDS),0:20000)

# Downloads three models, and holds their outputs, gradients and training against onnxruntime and PyTorch.
check-models: $(VENV)/.group-peers
	$(BIN)/python benchmarks/check_minilm.py
	$(BIN)/python benchmarks/check_finetuning.py
	$(BIN)/python benchmarks/check_onnx_models.py build/models

# Times us beside the peers. ONLY=zeta picks workloads by name.
bench: $(VENV)/.group-peers $(VENV)/.extra-plot
	$(BIN)/python benchmarks/run.py $(ONLY)
	$(if $(ONLY),,for each in matmul_shapes resources scaling; do $(BIN)/python benchmarks/$$each.py || exit; done)

clean:
	rm -rf $(VENV) build samediff-demo src/*.egg-info .mypy_cache .pytest_cache .ruff_cache .import_linter_cache

# Dependency groups need pip 25.1.
$(VENV)/.package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.extra-%: $(VENV)/.package
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

$(VENV)/.group-%: $(VENV)/.package
	$(BIN)/python -m pip install --quiet --group $*
	touch $@
