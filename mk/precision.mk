# make bench-precision [ARGS="PART..."]   the figures of docs/precision.md, on pretrained models beside the peers.
# It downloads 1.3 GB of weights, so neither `make test` nor CI runs it.

.PHONY: bench-precision

bench-precision: all $(EXPORTERS_VENV)/.installed
	$(EXPORTERS_VENV)/bin/python tests/bench/pretrained.py $(PRETRAINED) precision
	$(EXPORTERS_VENV)/bin/python tests/bench/precision.py $(BUILD)/onnxfuse $(PRETRAINED) $(ARGS)

# make bench-int8-layers SAMPLED=FOLDER [ARGS="NAME..."]   vision and speech models beside ONNX Runtime's quantizers.
# Each FOLDER/NAME has a model.onnx, and real inputs as calibration/*.npz and evaluation/*.npz.

.PHONY: bench-int8-layers

bench-int8-layers: all $(VENV)/.installed
	$(PYTHON) tests/bench/int8_layers.py $(BUILD)/onnxfuse $(or $(SAMPLED),$(error name the models' folder as SAMPLED=)) $(ARGS)
