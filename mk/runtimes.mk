# Results where they are deployed. `make test` runs suite-runtimes: a few fixtures in the oldest
# ONNX Runtime that results are made for.
#
# make test-runtimes   every fixture in each of RUNTIMES, which are installed on first use
# make test-webgpu     a few fixtures on the WebGPU provider, with no GPU; FIXTURES=all for every one
# make bench-gpu       verifies and times random-weight models on the GPU providers that are installed

.PHONY: suite-runtimes test-runtimes test-webgpu bench-gpu

OLDEST_RUNTIME := 1.17.0
RUNTIMES ?= $(OLDEST_RUNTIME) 1.18.1 1.19.2 1.20.1 1.21.0 1.21.1 1.22.0 1.23.2 1.24.2 openvino

runtime_packages = $(if $(filter openvino,$(1)),openvino==2026.5.1,onnxruntime==$(1)) \
                   $(if $(filter 1.17.% 1.18.%,$(1)),numpy==1.26.4)

build/runtimes/%/.installed: | $(VENV)/.installed
	$(VENV)/bin/pip install --quiet --no-deps --no-compile --upgrade --target $(@D) $(call runtime_packages,$*)
	@touch $@

# $(call test_in,RUNTIMES,FIXTURES)
test_in = ONNXFUSE=$(BUILD)/onnxfuse RUNTIMES="$(1:%=build/runtimes/%)" FIXTURES=$(2) \
          $(PYTHON) -m pytest -o pythonpath=tests/models tests/runtimes $(ARGS)

suite-runtimes: $(BUILD)/onnxfuse build/runtimes/$(OLDEST_RUNTIME)/.installed
	$(call test_in,$(OLDEST_RUNTIME),few)

test-runtimes: $(BUILD)/onnxfuse $(RUNTIMES:%=build/runtimes/%/.installed)
	$(call test_in,$(RUNTIMES),all)

FIXTURES ?= few
WEBGPU := build/runtimes/webgpu

# The plug-in, and lavapipe: a Vulkan driver that computes on the CPU. Debian 12's is too old.
$(WEBGPU)/.installed: | $(VENV)/.installed
	@command -v micromamba >/dev/null || { echo "This needs micromamba" >&2; exit 1; }
	$(VENV)/bin/pip install --quiet --no-deps --no-compile --upgrade --target $(@D) onnxruntime-ep-webgpu==0.5.0
	micromamba create --yes --quiet --prefix $(abspath $(@D))/vulkan --channel conda-forge \
	    mesa-lavapipe libvulkan-loader
	@touch $@

test-webgpu: $(BUILD)/onnxfuse $(WEBGPU)/.installed
	ONNXFUSE=$(BUILD)/onnxfuse FIXTURES=$(FIXTURES) ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER=1 \
	LD_LIBRARY_PATH=$(abspath $(WEBGPU)/onnxruntime_ep_webgpu):$(abspath $(WEBGPU)/vulkan/lib) \
	VK_DRIVER_FILES=$$(echo $(abspath $(WEBGPU))/vulkan/share/vulkan/icd.d/lvp*) \
	$(PYTHON) -m pytest -o pythonpath="tests/models $(WEBGPU)" tests/webgpu $(ARGS)

# It builds and installs nothing, since a machine with a GPU may have no network.
GPU_PYTHON ?= python3

bench-gpu:
	$(GPU_PYTHON) tests/bench/gpu.py --onnxfuse $(BUILD)/onnxfuse $(ARGS)
