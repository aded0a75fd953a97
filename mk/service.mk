# Tests of the daemon and the command line. `make test` runs suite-service; the others stand alone.
#
# make test-races    the HTTP tests and a short load under ThreadSanitizer
# make test-api      schemathesis, promtool, and each file of deploy/ with its own tool
# make test-huggingface   the Hugging Face flow, against a stand-in that the real client also uses
# make test-mlflow   the MLflow flow, against a real server
# make test-pretrained   all-MiniLM-L6-v2 through the daemon, exact and at int8; downloads 90 MB
# make test-image    builds the Dockerfile and optimizes a model in it; needs root
# make soak          50 rounds of kill -9, and 5,000 requests from 64 clients
# make bench-service MODEL=FOLDER   memory and probe latency while a large model goes through

.PHONY: suite-service test-races test-api test-huggingface test-mlflow test-pretrained test-image soak bench-service

$(call objects,server/http/status_routes.c): server/http/openapi.json

HTTP_TESTS := $(patsubst %.c,build/%,$(wildcard tests/http/test_*.c))
PEERS_VENV := .venv-peers
PROMTOOL := build/tools/usr/bin/promtool

build/tests/http/%: build/obj/tests/http/%.o build/obj/tests/http/harness.o
	@mkdir -p $(@D)
	@$(CC) $(CODE_FLAGS) $(LDFLAGS) $^ $(shell pkg-config --libs cmocka jansson libarchive libcurl) -o $@

$(PEERS_VENV)/.installed: requirements-peers.txt requirements.txt
	@scripts/packages install test
	python3 -m venv $(PEERS_VENV)
	$(PEERS_VENV)/bin/pip install --quiet --no-compile -r requirements-peers.txt
	@touch $@

# Unpacked and not installed, since the package would start a Prometheus server.
$(PROMTOOL):
	@mkdir -p build/tools
	cd build/tools && apt-get download -qq prometheus && dpkg -x prometheus_*.deb . && rm prometheus_*.deb

# $(call build_variant,VARIANT)
build_variant = scripts/packages install build test && $(MAKE) $(SUBMAKE) VARIANT=$(1) all
run_http_tests = set -e; for test in $(HTTP_TESTS); do ONNXFUSE=$(1) $$test; done
SERVICE_PYTEST := -m pytest -o pythonpath=tests/service -p daemon_fixtures
# The peers are installed uncompiled, so that only the modules in use are compiled, and only once.
run_with_peers = PYTHONDONTWRITEBYTECODE= ONNXFUSE=build/asan/onnxfuse $(PEERS_VENV)/bin/python $(SERVICE_PYTEST)

suite-service: $(HTTP_TESTS) $(VENV)/.installed
	@$(call run_http_tests,build/asan/onnxfuse)
	ONNXFUSE=build/asan/onnxfuse $(PYTHON) $(SERVICE_PYTEST) -n $(JOBS) tests/service

test-races: $(VENV)/.installed
	+@$(call build_variant,tsan) && $(MAKE) $(SUBMAKE) $(HTTP_TESTS)
	@$(call run_http_tests,build/tsan/onnxfuse)
	ONNXFUSE=build/tsan/onnxfuse $(PYTHON) $(SERVICE_PYTEST) tests/service/test_load.py

test-api: $(PEERS_VENV)/.installed
	+@scripts/packages install deploy && $(call build_variant,asan) && $(MAKE) $(SUBMAKE) $(PROMTOOL)
	PROMTOOL=$(PROMTOOL) $(run_with_peers) tests/deploy

test-pretrained: all $(PEERS_VENV)/.installed
	@$(MAKE) $(SUBMAKE) $(ORT_LIBRARY)
	ONNXFUSE=$(BUILD)/onnxfuse ORT_LIBRARY=$(ORT_LIBRARY) $(PEERS_VENV)/bin/python $(SERVICE_PYTEST) tests/pretrained

test-huggingface test-mlflow: test-%: $(PEERS_VENV)/.installed
	+@$(call build_variant,asan)
	$(run_with_peers) tests/registry/test_$*.py

test-image:
	@scripts/packages install image
	tests/deploy/image.sh

soak: $(VENV)/.installed
	+@$(call build_variant,)
	SOAK=1 $(PYTHON) $(SERVICE_PYTEST) -s tests/service/test_load.py

bench-service: $(VENV)/.installed
	+@$(call build_variant,)
	$(PYTHON) tests/service/bench_large.py "$(MODEL)"
