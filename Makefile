PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
JOBS ?= auto
C_FILES := $(shell find csrc -name '*.[ch]')

.PHONY: demo test lint bench clean sanitize clang huge ulp crosscheck spark reference
.PHONY: emulated emulated-arm64 emulated-x86 other-builds

demo: $(VENV)/built
	$(BIN)/python -m pygrad demo

# The suite runs its tests on both backends itself. Asking for native makes a missing core an error.
# Each test process has one core, on which OpenBLAS's idle threads would spin.
test: lint $(VENV)/built-strictly
	PYGRAD_BACKEND=native OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n auto

lint: $(VENV)/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/lint-imports tools/import_cycles.ini

# DATA=folder gives the estimators real tables.
bench: $(VENV)/built-strictly
	$(BIN)/python -m pip install -q torch==2.13.0 jax
	$(PYTHON) -m venv build/jax-0.4.31
	build/jax-0.4.31/bin/python -m pip install -q jax==0.4.31 jaxlib==0.4.31
	$(BIN)/python -m benchmarks --data '$(DATA)'

crosscheck: $(VENV)/built-strictly
	$(BIN)/python -m pip install -q --no-compile torch==2.13.0 expecttest keras
	PYGRAD_BACKEND=native OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n $(JOBS) crosscheck

spark: $(VENV)/built-strictly
	$(BIN)/python -m pip install -q --no-compile pyspark
	PYGRAD_BACKEND=native $(BIN)/python -m pytest -q tests/spark.py

reference: $(VENV)/dev
	$(BIN)/python tools/reference.py > docs/reference.md

huge: $(VENV)/built-strictly
	PYGRAD_BACKEND=native $(BIN)/python -m pytest -q tests/huge.py

# Each other build of the core is tested in a copy of the package, build/NAME/tree. A test counts
# as a kernel's if it uses the `isa` fixture. Capturing only sys.stderr lets a crash's report out.
in_copy = rm -rf build/$1/tree && mkdir build/$1/tree && \
	cp -R pygrad tests pyproject.toml build/$1/tree && cd build/$1/tree && \
	rm -f pygrad/kernels/_core.* && cp ../pygrad/kernels/_core.* pygrad/kernels && \
	PYGRAD_BACKEND=native OPENBLAS_NUM_THREADS=1
core = build/$1/pygrad/kernels/_core.abi3.so
HOST_PYTHON := $(abspath $(BIN))/python
PYTEST := -m pytest -q -n $(JOBS) --capture=sys --max-worker-restart=0
KERNEL_TESTS := -m kernel $(shell grep -rlw isa tests --include="test_*.py")
REPLAY_TESTS := -m 'not kernel' tests/jit
# Python is not built with a sanitizer, so the runtime must be loaded ahead of it. Python also
# leaves memory to the system at exit, which would count as leaks. Recording a stack for each of its
# allocations is slow; to see where a bad block came from, remove `malloc_context_size`.
ASAN = LD_PRELOAD=$$(gcc -print-file-name=libasan.so) PYGRAD_NUM_THREADS=3 PYTHONMALLOC=malloc \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0 $(HOST_PYTHON)
# ThreadSanitizer cannot map its shadow under the address randomisation of some kernels.
# A container may forbid turning that off.
TSAN = PYGRAD_NUM_THREADS=3 TSAN_OPTIONS=halt_on_error=1 \
	$$(setarch -R true 2>/dev/null && echo setarch -R) \
	env LD_PRELOAD=$$(gcc -print-file-name=libtsan.so) $(HOST_PYTHON)
ARM64 := $(abspath build/arm64)
# NumPy must do without AVX2: under qemu 7 its tanh crashes, and its BLAS is slow.
x86 = NPY_DISABLE_CPU_FEATURES=X86_V3 OPENBLAS_CORETYPE=Nehalem qemu-x86_64 -cpu $1 $(HOST_PYTHON)
WITHOUT_AVX512 := max,-avx512f
has_isas = -c 'from pygrad.kernels import native; \
	assert native.available_isas() == "$1".split(), native.available_isas()'

$(call core,asan): BUILD_WITH = CC=gcc PYGRAD_CFLAGS='-O1 -g1 -fno-wrapv \
	-fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all'
$(call core,tsan): BUILD_WITH = CC=gcc PYGRAD_CFLAGS='-O1 -g1 -fsanitize=thread'
$(call core,clang): BUILD_WITH = CC=clang
$(call core,gcc): BUILD_WITH = CC=gcc
$(call core,aarch64): BUILD_WITH = CC=aarch64-linux-gnu-gcc LDSHARED='aarch64-linux-gnu-gcc -shared' \
	CFLAGS="-I$$(echo $(ARM64)/usr/include/python3*) -idirafter $(ARM64)/usr/include"
$(call core,aarch64): $(ARM64)/python

other-builds: $(foreach name,asan tsan clang aarch64,$(call core,$(name)))

sanitize: $(call core,asan) $(call core,tsan)
	$(call in_copy,asan) $(ASAN) $(PYTEST) $(KERNEL_TESTS)
	$(call in_copy,asan) $(ASAN) $(PYTEST) $(REPLAY_TESTS)
	$(call in_copy,tsan) $(TSAN) $(PYTEST) $(KERNEL_TESTS) -k 'float32 and not portable'
	$(call in_copy,tsan) $(TSAN) $(PYTEST) tests/kernels/test_pool.py $(REPLAY_TESTS)

# The tests left out count Python's allocations, which the guard pages would change.
clang: $(call core,clang)
	$(call in_copy,clang) $(HOST_PYTHON) $(PYTEST) $(KERNEL_TESTS)
	$(call in_copy,clang) $(HOST_PYTHON) $(PYTEST) $(KERNEL_TESTS) --guard=start
	$(call in_copy,clang) $(HOST_PYTHON) $(PYTEST) --guard=end tests/kernels/test_pool.py $(REPLAY_TESTS) \
		-k 'not memory_are_bounded and not one_segments_activations'

# Side by side, as the x86 tests keep only one core busy.
emulated: $(VENV)/built-strictly
	$(MAKE) -j2 emulated-x86 emulated-arm64

emulated-arm64: $(call core,aarch64)
	$(call in_copy,aarch64) $(ARM64)/python $(call has_isas,neon portable)
	$(call in_copy,aarch64) $(ARM64)/python $(PYTEST) --assert=plain $(KERNEL_TESTS) -k neon

# The kernels' results are tested on the real CPU. This shows that an older one meets no instruction
# that it lacks: by reading every one, and by running a sample. Those of AVX-512 start with the byte
# 62, and those of AVX with c4 or c5.
# One process, as its children would run on the real CPU. qemu 7 reads the lanes that a masked load
# leaves out, so a guard page at the end would stop correct code.
has_none = objects=$$(find build/gcc/objects -name '*.o' $2) && objdump -d $$objects > build/gcc/code && \
	! grep -m3 -P '^ *\w+:\t($1) [^\t]*\t' build/gcc/code
SAMPLE := float32 and (test_elementwise_functions or views_and_batches)
emulated-x86: $(call core,gcc)
	$(call has_none,62,! -name 'avx512*')
	$(call has_none,c4|c5,! -name 'avx*')
	$(call in_copy,gcc) $(call x86,Nehalem) $(call has_isas,portable)
	$(call in_copy,gcc) $(call x86,Nehalem) $(PYTEST) -n 0 --assert=plain $(KERNEL_TESTS) -k '$(SAMPLE)'
	$(call in_copy,gcc) $(call x86,$(WITHOUT_AVX512)) $(call has_isas,avx2 portable)
	$(call in_copy,gcc) $(call x86,$(WITHOUT_AVX512)) $(PYTEST) -n 0 --assert=plain --guard=start \
		$(KERNEL_TESTS) -k 'avx2 and $(SAMPLE)'

# Every float32 input, which takes about half an hour. FUNCTIONS='exp log' picks some.
ulp: $(call core,gcc)
	gcc -O3 -march=native -fno-trapping-math -fno-math-errno -Wall -Wextra -Werror tools/ulp.c \
		$$(find build/gcc/objects/csrc -name '*.o') -lm -lpthread -o build/ulp
	build/ulp $(FUNCTIONS)

clean:
	rm -rf $(VENV) build *.egg-info pygrad/kernels/_core.* pygrad/kernels/build_error.txt

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: pyproject.toml setup.py $(C_FILES) | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.[plot]'
	touch $@

$(VENV)/dev: pyproject.toml | $(BIN)/python
	PYGRAD_STRICT_BUILD=1 $(BIN)/python -m pip install -q -e '.[dev]'
	touch $@ $(VENV)/built $(VENV)/built-strictly

$(VENV)/built-strictly: setup.py $(C_FILES) | $(VENV)/dev
	PYGRAD_STRICT_BUILD=1 $(BIN)/python setup.py -q build_ext --inplace
	touch $@ $(VENV)/built

$(call core,%): setup.py Makefile $(C_FILES) | $(VENV)/dev
	rm -rf build/$*
	$(BUILD_WITH) PYGRAD_STRICT_BUILD=1 $(BIN)/python setup.py -q build_ext \
		--build-lib build/$* --build-temp build/$*/objects

$(ARM64)/python: tools/arm64_python.sh | $(VENV)/dev
	PYTHON=$(BIN)/python tools/arm64_python.sh $(ARM64)
