PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo docs test test-rest test-quick test-lowest check-package test-gpu test-simulated-gpu bench-gpu lint format fuzz fuzz-graphs check-transforms check-decoders check-keras check-models check-tuning check-tflite check-nd4j record-nd4j bench bench-language bench-tuning bench-nd4j bench-tflite clean
.SECONDARY:

demo: $(VENV)/.extra-demo
	$(BIN)/samediff demo

test: $(VENV)/.group-test $(VENV)/.extra-plot $(VENV)/.extra-ray
	$(BIN)/python -m pytest -q --numprocesses 2 --dist loadgroup --part sample

# What `make test` leaves out to stay under ten minutes: more dtypes and seeds, and slow tests of Ray.
test-rest: $(VENV)/.group-test $(VENV)/.extra-plot $(VENV)/.extra-ray
	$(BIN)/python -m pytest -q --numprocesses 2 --dist loadgroup --part rest

QUICK_TESTS := tests/shapes tests/ir tests/compiler/passes tests/compiler/test_lowering.py \
	tests/graph_api/test_graph.py tests/graph_api/test_control_flow.py tests/ops/test_ops.py::test_eager

# A first answer within a minute: the IR and its passes, the graph API, and a value of every op.
test-quick: $(VENV)/.group-test
	$(BIN)/python -m pytest -q --numprocesses 2 $(QUICK_TESTS)

# Builds the manual into build/site. A broken link fails it.
docs: $(VENV)/.group-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

LOWEST := build/lowest

# The tests, on the lowest declared version of each dependency.
test-lowest: $(VENV)/.group-release
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip install --python $(LOWEST) --resolution lowest-direct --editable ".[all]"
	$(BIN)/uv pip freeze --python $(LOWEST) --exclude-editable > $(LOWEST)/pins.txt
	$(BIN)/uv pip install --python $(LOWEST) --constraints $(LOWEST)/pins.txt --group test-tools
	$(LOWEST)/bin/python -m pytest -q --numprocesses 2 --dist loadgroup

# Installs the package in each way that a user can, and runs it outside the checkout.
check-package: $(VENV)/.group-release $(VENV)/.extra-keras
	$(BIN)/python tools/check_package.py

GPU_TESTS := tests/backends/cuda tests/backends/test_storage_only_dtypes.py tests/ops/test_ops.py \
	tests/graph_api/test_control_flow.py tests/training/test_train_step.py tests/training/test_fitting.py
GPU_SEEDS := SAMEDIFF_TEST_SEEDS=$(or $(SEEDS),0:320)

# Runs the op suite, random graphs and training on an NVIDIA GPU. CUDA=cuda12 suits older drivers.
test-gpu: $(VENV)/.group-test $(VENV)/.extra-plot $(VENV)/.extra-$(or $(CUDA),cuda)
	$(GPU_SEEDS) $(BIN)/python -m pytest -q --numprocesses 4 --cuda=real $(GPU_TESTS)

test-simulated-gpu: $(VENV)/.group-test $(VENV)/.extra-plot
	$(GPU_SEEDS) $(BIN)/python -m pytest -q --numprocesses 2 --cuda=simulated $(GPU_TESTS)

lint: $(VENV)/.group-lint $(VENV)/.extra-all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/check_import_cycles.py

format: $(VENV)/.group-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Holds random graphs against the reference, with guard pages. SEEDS=start:stop picks others.
fuzz-graphs: $(VENV)/.group-test
	$(BIN)/python tests/fuzz_graphs.py $(or $(SEEDS),0:20000) $(KIND)

# Damages the files that the tests make, and loads and runs them. FORMATS="h5 tflite" picks some.
fuzz: $(VENV)/.group-test $(VENV)/.extra-plot
	mkdir -p build
	PYTHONPATH=tests $(BIN)/python -m pytest -q -p fuzzing.harvest --harvest build/fuzz.pickle -k "not cpu" \
		$(addprefix tests/formats/,onnx/test_onnx.py onnx/test_onnx_[gmt]*.py flatgraph \
		tensorflow/test_tensorflow_graphs.py tensorflow/test_saved_models.py keras/test_[co]*.py)
	PYTHONPATH=tests $(BIN)/python -m fuzzing $(or $(SEEDS),0:100000) --samples build/fuzz.pickle \
		$(if $(FORMATS),--formats $(FORMATS))

# Downloads and exports real models, and holds their outputs, gradients, training and saved files
# against onnxruntime and PyTorch.
check-models: $(VENV)/.group-exporters
	$(BIN)/python benchmarks/check_minilm.py
	$(BIN)/python benchmarks/check_finetuning.py
	$(BIN)/python benchmarks/check_onnx_models.py build/models
	$(BIN)/python benchmarks/check_kokoro.py
	$(BIN)/python benchmarks/check_round_trips.py build/round-trips
	$(BIN)/python benchmarks/check_adapters.py build/round-trips
	$(BIN)/python benchmarks/check_quantised.py build/round-trips
	$(BIN)/python benchmarks/check_tokenizers.py

# Tunes the language model in the folder MODEL, and has llama.cpp and PEFT load the results.
check-tuning: $(VENV)/.group-language-peers
	$(BIN)/python benchmarks/check_tuning.py $(MODEL)

# Holds random compositions of jit, grad, vmap and the rest against JAX. SEEDS=start:stop picks others.
check-transforms: $(VENV)/.group-peers
	$(BIN)/python benchmarks/check_transforms.py $(SEEDS)

# Holds each architecture of language model against transformers, llama.cpp and onnxruntime.
check-decoders: $(VENV)/.group-test $(VENV)/.group-language-peers
	PYTHONPATH=tests $(BIN)/python benchmarks/check_decoders.py $(FLAGS)

# Holds Keras's layers, ops, training and five of its architectures against Keras 3 and tf-keras.
check-keras: $(VENV)/.group-keras-peers
	$(BIN)/python benchmarks/check_keras_layers.py
	$(BIN)/python benchmarks/check_keras_training.py
	$(BIN)/python benchmarks/check_keras_ops.py

# Holds TensorFlow Lite files of each quantisation against LiteRT. ONLY=int8: picks cases by name.
check-tflite: $(VENV)/.group-keras-peers
	PYTHONPATH=tests $(BIN)/python benchmarks/check_tflite.py $(ONLY)

# Holds .fb files, ops and training against ND4J itself. It needs a JDK (17 or later) and Maven.
check-nd4j: $(VENV)/.group-test $(VENV)/.group-examples
	$(BIN)/python -m pytest -q tools/nd4j $(FLAGS)

# The same, and then writes what the tests replay and the manual's list of ND4J's faults.
record-nd4j:
	$(MAKE) check-nd4j FLAGS=--record

# Times us beside the peers. ONLY=zeta picks workloads by name.
bench: $(VENV)/.group-exporters $(VENV)/.extra-ray
	$(BIN)/python benchmarks/run.py $(ONLY)
	$(if $(ONLY),,for each in matmul_shapes block_formats checkpoints resources scaling serial_share workers; do $(BIN)/python benchmarks/$$each.py || exit; done)

bench-language: $(VENV)/.group-language-peers
	$(BIN)/python benchmarks/language_models.py $(MODEL) $(ONLY)

bench-tuning: $(VENV)/.group-language-peers
	$(BIN)/python benchmarks/lora_step.py $(MODEL)

bench-nd4j: $(VENV)/.group-examples
	BENCHMARK_PEERS=nd4j SAMEDIFF_DISABLE_CPU_FEATURES=avx512 PYTHONPATH=tools $(BIN)/python benchmarks/run.py $(ONLY)

bench-tflite: $(VENV)/.group-keras-peers
	BENCHMARK_PEERS=litert $(BIN)/python benchmarks/run.py $(ONLY)

bench-gpu: $(VENV)/.group-gpu-peers $(VENV)/.extra-cuda
	BENCHMARK_DEVICE=cuda $(BIN)/python benchmarks/run.py $(ONLY)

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
