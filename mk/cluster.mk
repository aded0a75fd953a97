# Tests of the job store, and of several replicas on a real PostgreSQL and a real S3 server.
#
# make test-threads         the store's and the queue's tests under ThreadSanitizer
# make test-cluster-short   what CI runs of the next, under AddressSanitizer
# make test-cluster         all of tests/cluster, with 50 rounds of kill -9
# make bench-cluster [BASELINE=PROGRAM] [MODEL=FILE]   jobs a second, and the time of a large job

.PHONY: test-threads test-cluster test-cluster-short bench-cluster

MINIO := build/minio/bin/minio
STORE_TEST := tests/store/test_store

$(MINIO):
	@command -v micromamba >/dev/null || { echo "This needs micromamba, or MINIO=PROGRAM" >&2; exit 1; }
	micromamba create --yes --quiet --prefix $(CURDIR)/build/minio --channel conda-forge minio-server

# Threads share state only in these files, so ThreadSanitizer can take the rest from the plain build.
THREADED := $(call sources,support server/base server/http server/jobs) server/metrics.c server/cli/serve.c
PLAIN_BUILD := $(if $(filter tsan,$(VARIANT)),build,$(BUILD))
THREADED_OBJECTS := $(call objects,$(THREADED))
UNTHREADED_OBJECTS := $(patsubst %.c,$(PLAIN_BUILD)/obj/%.o,$(filter-out $(THREADED),$(SERVER_SOURCES))) \
                      $(CORE_OBJECTS:$(BUILD)/%=$(PLAIN_BUILD)/%)

$(BUILD)/onnxfuse-threads: $(UNTHREADED_OBJECTS) $(THREADED_OBJECTS)
	@$(CC) $(CODE_FLAGS) $(LDFLAGS) $^ $(SERVER_LIBS) -o $@

$(BUILD)/$(STORE_TEST): $(BUILD)/obj/$(STORE_TEST).o $(filter-out %/main.o,$(UNTHREADED_OBJECTS)) $(THREADED_OBJECTS)
	@mkdir -p $(@D)
	@$(CC) $(CODE_FLAGS) $(LDFLAGS) $^ $(SERVER_LIBS) -lcmocka -o $@

test-threads: $(VENV)/.installed
	+@$(call build_variant,) build/tests/http/test_jobs
	@$(MAKE) $(SUBMAKE) VARIANT=tsan build/tsan/onnxfuse-threads build/tsan/$(STORE_TEST)
	build/tsan/$(STORE_TEST)
	ONNXFUSE=build/tsan/onnxfuse-threads build/tests/http/test_jobs
	ONNXFUSE=build/tsan/onnxfuse-threads $(PYTHON) $(SERVICE_PYTEST) tests/service/test_load.py -k mixed

# $(call run_cluster_tests,VARIANT,BUILD)
run_cluster_tests = scripts/packages install cluster && $(call build_variant,$(1)) $(2)/$(STORE_TEST) && \
    $(MAKE) $(SUBMAKE) $(HTTP_TESTS) && \
    MINIO=$(MINIO) ONNXFUSE=$(2)/onnxfuse STORE_TEST=$(2)/$(STORE_TEST) \
    $(PYTHON) $(SERVICE_PYTEST) -o 'pythonpath=tests/service tests/registry' tests/cluster

test-cluster-short: $(MINIO) $(VENV)/.installed
	+@$(call run_cluster_tests,asan,build/asan) -n $(JOBS)

test-cluster: $(MINIO) $(VENV)/.installed
	+@export FULL=1 && $(call run_cluster_tests,,build) -s

bench-cluster: $(MINIO) $(VENV)/.installed
	+@scripts/packages install cluster && $(call build_variant,)
	MINIO=$(MINIO) PYTHONPATH=tests/service $(PYTHON) tests/cluster/bench.py \
	    $(if $(BASELINE),--baseline $(BASELINE)) $(if $(MODEL),--model $(MODEL))
