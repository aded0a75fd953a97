# make bench-precision [ARGS="PART..."]   the figures of docs/benchmarks.md, on pretrained models beside the peers.
# It downloads 1.3 GB of weights, so neither `make test` nor CI runs it.

.PHONY: bench-precision

bench-precision: all $(EXPORTERS_VENV)/.installed
	$(EXPORTERS_VENV)/bin/python tests/bench/pretrained.py $(PRETRAINED) precision
	$(EXPORTERS_VENV)/bin/python tests/bench/precision.py $(BUILD)/onnxfuse $(PRETRAINED) $(ARGS)

# make bench-int8 [ARGS="NAME..."]   vision and speech models at int8, without samples and with them, beside
# quantize_static. It downloads and exports 2 GB into SAMPLED, and keeps them.

.PHONY: bench-int8

SAMPLED ?= build/zoo

bench-int8: all $(VENV)/.installed $(EXPORTERS_VENV)/.installed
	@$(MAKE) $(SUBMAKE) $(ORT_LIBRARY)
	$(EXPORTERS_VENV)/bin/python tests/bench/sampled_models.py $(SAMPLED) $(ARGS)
	$(PYTHON) tests/bench/int8_layers.py make $(BUILD)/onnxfuse $(ORT_LIBRARY) $(SAMPLED) $(BUILD)/int8 $(ARGS)
	$(PYTHON) tests/bench/int8_layers.py time $(SAMPLED) $(BUILD)/int8 $(ARGS)
