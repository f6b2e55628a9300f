# A thin front for CMake. Each target first installs what it needs and lacks, and says so; `make help` lists them.
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
FUZZ_SECONDS ?= 600

.PHONY: build demo all quick test test-long test-blackwell test-threads gpu-tests sanitize sanitize-quick fuzz setup docs fit format lint clean help
.NOTPARALLEL:

build: ## build build/bin/heddle and the library
	@scripts/setup build
	@cmake --preset release $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset release --parallel $(JOBS)

demo: build ## run a verified GEMM on the GPU, or else on the emulator
	build/bin/heddle gemm 512x512x512 --type bf16

all: setup ## build everything, with the tests, examples and benchmarks
	@cmake --preset test $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset test --parallel $(JOBS)

quick: setup ## build and run the tests that take seconds, between edits
	@cmake --preset test $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset test --parallel $(JOBS) --target quick-tests
	@ctest --preset test --parallel $(JOBS) -L quick

test: all ## build everything, and run the tests
	@ctest --preset test --parallel $(JOBS) --output-junit $(CURDIR)/build/results.xml

test-long: ## the same with the cases that add most to the time and least to what is covered
	@HEDDLE_LONG_TESTS=1 $(MAKE) test CMAKE_FLAGS="$(CMAKE_FLAGS) -DHEDDLE_LONG_TESTS=ON"

test-blackwell: setup ## run all of CUTLASS's and Triton's Blackwell kernels on the emulator, whole and broken
	@scripts/setup torch triton
	@cmake --preset test $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset test --parallel $(JOBS) --target blackwell_peers heddle_python
	@HEDDLE_LONG_TESTS=1 ctest --preset test -R python_triton

# ThreadSanitizer cannot start where the kernel randomises addresses widely. A container may not allow turning that off.
FIXED_ADDRESSES = $(shell setarch -R true 2>/dev/null && echo setarch -R)
test-threads: setup ## call gemm, chain and conv from many threads under ThreadSanitizer
	@cmake --preset test $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset test --parallel $(JOBS) --target heddle_mock_gpu
	@cmake --preset threads $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset threads --parallel $(JOBS)
	HEDDLE_DRIVER=$(CURDIR)/build/tests/runtime/libheddle_mock_gpu.so MOCK_REPLAY=1 HEDDLE_NVRTC_OPTIONS=-lineinfo \
	  $(FIXED_ADDRESSES) build-threads/bin/threads_test

gpu-tests: setup ## fill build/gpu-tests, which runs on any machine with a GPU
	@cmake --preset test $(CMAKE_FLAGS) >/dev/null
	@rm -rf build/gpu-tests/tests
	@cmake --build --preset test --parallel $(JOBS) --target gpu-tests
	@echo "Copy build/gpu-tests to a machine with a GPU, and there: gpu-tests/run [--sanitize]"

sanitize: setup ## run the host tests under the address and undefined-behaviour sanitizers
	@cmake --preset sanitize $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset sanitize --parallel $(JOBS)
	@ctest --preset sanitize --parallel $(JOBS)

sanitize-quick: setup ## the same for the quick tests alone, in a build that compiles faster
	@cmake --preset sanitize-quick $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset sanitize-quick --parallel $(JOBS)
	@ctest --preset sanitize-quick --parallel $(JOBS) -L quick -L host --output-junit $(CURDIR)/build-sanitize-quick/results.xml

fuzz: setup ## fuzz each parser for FUZZ_SECONDS, with clang; PARSERS="npy suite" narrows it
	@JOBS=$(JOBS) CMAKE_FLAGS="$(CMAKE_FLAGS)" scripts/fuzz $(FUZZ_SECONDS) $(PARSERS)

setup: ## only install what the tests and `heddle check` need
	@scripts/setup build test docs

docs: ## build the manual and the API reference as a site, in build/site
	@scripts/setup docs
	@PYTHONPATH=.deps/docs python3 -m sphinx --quiet --fresh-env --doctree-dir build/doctrees docs build/site
	@echo "Open build/site/index.html"

fit: ## fit the planner's constants to tools/fit/timings.tsv; needs no GPU
	@scripts/setup build test fit
	@cmake --preset test $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset test --parallel $(JOBS) --target fit_model fit_measure
	@PYTHONPATH=.deps/fit python3 tools/fit/fit.py build/tools/fit/libfit_model.so

format: ## format all code
	@scripts/setup lint
	@scripts/lint format $(FILES)

lint: ## check formatting, then run clang-tidy, ruff and mypy; FILES="..." narrows it
	@scripts/setup build test lint
	@cmake --preset test $(CMAKE_FLAGS) >/dev/null
	@cmake --build --preset test --target heddle_generated >/dev/null
	@JOBS=$(JOBS) scripts/lint check $(FILES)

clean: ## remove the builds, but not what was downloaded into .deps
	rm -rf build build-debug build-sanitize build-sanitize-quick build-threads build-fuzz

help: ## show this list
	@sed -n 's/^\([a-z-]*\):.*## /make \1\t/p' Makefile | expand -t 21
