PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
# Each of pytest's workers imports torch, JAX and the rest, so more than a few only use up memory.
TEST_JOBS ?= $(shell echo $$(( $(JOBS) < 8 ? $(JOBS) : 8 )))
FUZZ_SECONDS ?= 300
SANITIZERS ?= address,undefined thread
CLANG ?= clang++-19
CLANG_FORMAT ?= clang-format-19
RUN_CLANG_TIDY ?= run-clang-tidy-19
# The folder with Fashion-MNIST's four IDX files.
export FASHION_MNIST ?= /usr/share/datasets/fashion-mnist
export CMAKE_BUILD_PARALLEL_LEVEL := $(JOBS)
# The idle threads of one test's torch would otherwise spin on the cores that the other tests need.
test sanitize: export OMP_WAIT_POLICY := PASSIVE

# Whether `make build` compiles the CUDA backend. It needs no GPU.
CUDA ?= ON
# The Python version and the processor of the machine that is to run `make gpu-check`.
GPU_PYTHON ?= 3.12
GPU_PROCESSOR ?= x86_64

BIN := .venv/bin
CXX_FILES = $(shell find include src python/bindings tests/cpp tests/fuzz tests/install examples -name '*.h' -o -name '*.cpp' -o -name '*.cu')
NVCC := build/nvcc/nvidia/cu13/bin/nvcc

.NOTPARALLEL:
.PHONY: demo build test test-s3 sanitize test-install test-arm test-current test-versions check-macos docs pictures \
  dist bench gpu-deps gpu-check gpu-count fuzz lint format clean

# The C++ library alone, and a classifier trained through its loader.
demo:
	@scripts/install-packages library data
	cmake -S . -B build/demo -G Ninja -DBATCHTREE_EXAMPLES=ON
	cmake --build build/demo
	@build/demo/examples/train_fashion "$(FASHION_MNIST)"

# The library, its tests and examples, and the Python package installed into .venv.
build: .venv/installed $(if $(filter ON,$(CUDA)),build/nvcc/installed)
	@scripts/install-packages library data test server
	$(BIN)/pip install --quiet --no-build-isolation --no-deps --force-reinstall . -Cbuild-dir=build/dev \
	  -Ccmake.define.BATCHTREE_TESTS=ON -Ccmake.define.BATCHTREE_EXAMPLES=ON \
	  -Ccmake.define.BATCHTREE_CUDA=$(CUDA) -Ccmake.define.BATCHTREE_NVCC=$(abspath $(NVCC)) \
	  -Ccmake.define.CMAKE_COMPILE_WARNING_AS_ERROR=$(if $(CI),ON,OFF)

test: build
	ctest --test-dir build/dev -j $(JOBS) --output-on-failure --no-tests=error
	$(BIN)/pytest -q -n $(TEST_JOBS)

# Reading from an object store, against SeaweedFS on loopback. It needs micromamba.
test-s3: build build/s3/installed
	PATH="$(abspath build/s3/server/bin):$$PATH" PYTHONPATH=build/s3/client $(BIN)/pytest -q tests/s3

sanitize: build
	@scripts/install-packages sanitize
	CLANG=$(CLANG) JOBS=$(TEST_JOBS) scripts/sanitize $(SANITIZERS)

# Every way to install the last commit, each outside the checkout.
test-install: .venv/release
	$(BIN)/pytest -q tests/install

test-arm:
	@scripts/install-packages library arm
	scripts/test-arm

test-current:
	@scripts/install-packages library data
	scripts/test-current

# The core tests, on the oldest and the newest Python, NumPy and torch. It needs micromamba.
test-versions:
	@scripts/install-packages library data test
	JOBS=$(TEST_JOBS) scripts/test-versions

check-macos: .venv/installed
	@scripts/install-packages library test
	scripts/check-macos

# The manual and the API's reference as a site, in build/docs/html.
docs: build build/docs/tools/installed
	@scripts/install-packages docs
	PYTHONPATH=build/docs/tools:tests/python $(BIN)/python docs/site/gather.py build/docs/source
	PYTHONPATH=build/docs/tools:tests/python $(BIN)/python -m sphinx --quiet --fail-on-warning --fresh-env --jobs $(JOBS) \
	  build/docs/source build/docs/html

pictures: build
	$(BIN)/python docs/site/diagrams.py
	$(BIN)/python docs/site/gallery.py
	$(BIN)/python docs/site/plots.py

dist: .venv/release
	PATH="$(abspath $(BIN)):$$PATH" scripts/build-dist

bench: build build/peers/installed
	PYTHONPATH=build/peers $(BIN)/python benchmarks/loader.py --plot build/loader.svg
	$(BIN)/python benchmarks/scaling.py
	$(BIN)/python benchmarks/training.py
	$(BIN)/python benchmarks/programs.py
	$(BIN)/python benchmarks/augmentations.py
	$(BIN)/python benchmarks/memory.py
	$(BIN)/python benchmarks/tensor.py
	$(BIN)/python benchmarks/dicts.py
	$(BIN)/python benchmarks/ecosystem.py
	$(BIN)/python benchmarks/files.py
	$(BIN)/python benchmarks/chunks.py
	PYTHONPATH=build/peers $(BIN)/python benchmarks/varied.py
	PYTHONPATH=build/peers $(BIN)/python benchmarks/pretraining.py
	PYTHONPATH=build/peers $(BIN)/python benchmarks/replay.py
	PYTHONPATH=build/peers:tests/python $(BIN)/python benchmarks/tars.py

# What `make gpu-check` needs beside nvcc, CMake, Python and torch, as build/gpu-deps.tar.gz.
gpu-deps:
	PYTHON=$(PYTHON) scripts/gather-gpu-deps $(GPU_PYTHON) $(GPU_PROCESSOR)

# The GPU tests and the GPU benchmark, with no network. With REHEARSE=1 it needs no GPU.
gpu-check:
	PYTHON=$(PYTHON) scripts/gpu-check $(if $(REHEARSE),--rehearse)

# The instructions for each element of the GPU's compiled tile kernel. It needs no GPU.
gpu-count: build build/nvcc/installed
	$(BIN)/python benchmarks/gpu_instructions.py --nvcc $(abspath $(NVCC))

# Each parser for FUZZ_SECONDS under ASan and UBSan, from samples that the installed package helps to write.
fuzz: build build/atheris/installed
	@scripts/install-packages fuzz
	cmake -S . -B build/fuzz -G Ninja -DBATCHTREE_FUZZ=ON -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_COMPILER=$(CLANG) \
	  -DCMAKE_CXX_FLAGS='-O1 -g1 -fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all'
	cmake --build build/fuzz
	PYTHONPATH=build/atheris $(BIN)/python tests/fuzz/run.py build/fuzz/tests/fuzz/fuzz_parsers \
	  --seconds $(FUZZ_SECONDS) --jobs $(JOBS)

lint: build
	@scripts/install-packages lint
	$(CLANG_FORMAT) --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cp build/dev/python/bindings/_core.pyi python/batchtree/
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
	$(RUN_CLANG_TIDY) -p build/dev -j $(JOBS) -quiet '^(?!.*/(nanobind/src|_deps)/)'

format: .venv/installed
	@scripts/install-packages lint
	$(CLANG_FORMAT) -i $(CXX_FILES)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

clean:
	rm -rf build .venv

.venv/installed: requirements-dev.txt requirements-peers.txt
	@scripts/install-packages test
	@echo "Installing requirements-dev.txt into .venv"
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --requirement requirements-peers.txt
	@touch $@

.venv/release: requirements-release.txt .venv/installed
	@scripts/install-packages library data release
	$(BIN)/pip install --quiet --requirement requirements-release.txt
	@touch $@

# Outside .venv, where a CUDA build of torch may need other versions.
build/nvcc/installed: requirements-cuda.txt | .venv/installed
	@echo "Installing requirements-cuda.txt into build/nvcc"
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/nvcc --requirement requirements-cuda.txt
	@touch $@

# Outside .venv, since botocore needs an older dateutil than the other packages have.
build/s3/installed: requirements-s3.txt scripts/install-seaweedfs | .venv/installed
	scripts/install-seaweedfs build/s3/server
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/s3/client --requirement requirements-s3.txt
	@touch $@

build/docs/tools/installed: requirements-docs.txt | .venv/installed
	$(BIN)/pip install --quiet --no-warn-conflicts --upgrade --target build/docs/tools --requirement requirements-docs.txt
	@touch $@

build/atheris/installed: requirements-fuzz.txt | .venv/installed
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/atheris --requirement requirements-fuzz.txt
	@touch $@

build/peers/installed: requirements-bench.txt | .venv/installed
	@scripts/install-packages bench
	@echo "Installing requirements-bench.txt into build/peers"
	$(BIN)/pip install --quiet --no-deps --upgrade --target build/peers --requirement requirements-bench.txt
	@touch $@
