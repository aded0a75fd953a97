# Tests and linters. `make test` runs each suite-* target below and in the other files of mk/.
#
# make test-random [SEED=0] [COUNT=10000]   random graphs against ONNX Runtime

.PHONY: test suite-unit suite-models test-random lint format

test:
	@scripts/packages install build test
	@$(MAKE) $(SUBMAKE) all $(VENV)/.installed
	@$(MAKE) $(SUBMAKE) VARIANT=asan all
	@$(MAKE) $(SUBMAKE) VARIANT=asan suite-unit
	@$(MAKE) $(SUBMAKE) suite-service
	@$(MAKE) $(SUBMAKE) suite-python
	@$(MAKE) $(SUBMAKE) suite-manual
	@ONNXFUSE_AGAIN=build/onnxfuse $(MAKE) $(SUBMAKE) VARIANT=asan suite-models
	@$(MAKE) $(SUBMAKE) suite-runtimes

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test_*.c))
UNIT_SUPPORT := $(call objects,$(filter-out tests/unit/test_%,$(wildcard tests/unit/*.c)))

$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o $(UNIT_SUPPORT) $(CORE)
	@mkdir -p $(@D)
	@$(CC) $(CODE_FLAGS) $(LDFLAGS) $^ $(CORE_LIBS) -lcmocka -o $@

FAULTY_CALLS := calloc open pread write fsync close rename
$(BUILD)/tests/unit/test_faults: LDFLAGS += $(FAULTY_CALLS:%=-Wl,--wrap=%)

suite-unit: $(UNIT_TESTS)
	@set -e; for test in $^; do $$test; done

$(BUILD)/tests/tools/%: $(BUILD)/obj/tests/tools/%.o $(CORE)
	@mkdir -p $(@D)
	@$(CC) $(CODE_FLAGS) $(LDFLAGS) $^ $(CORE_LIBS) -o $@

suite-models: $(BUILD)/onnxfuse $(BUILD)/tests/tools/dump_facts $(VENV)/.installed
	ONNXFUSE=$< $(PYTHON) -m pytest -n $(JOBS) tests/models

test-random: $(BUILD)/onnxfuse $(VENV)/.installed
	ONNXFUSE=$< $(PYTHON) tests/models/random_graphs.py $(or $(SEED),0) $(or $(COUNT),10000)

C_FILES = $(shell find core pipeline server support tests -name '*.[ch]')

lint: $(VENV)/.installed $(GEN)/onnx.pb-c.h
	@scripts/packages install lint
	@clang-format --dry-run --Werror $(C_FILES)
	scripts/layers
	$(VENV)/bin/mypy
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	@printf '%s\n' $(filter %.c,$(C_FILES)) | xargs -P $(JOBS) -I FILE \
	    clang-tidy --quiet --warnings-as-errors='*' FILE -- $(SOURCE_FLAGS) -fno-caret-diagnostics

format: $(VENV)/.installed
	@clang-format -i $(C_FILES)
	$(VENV)/bin/ruff format .
