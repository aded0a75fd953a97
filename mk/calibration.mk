# make bench-calibration SAMPLED=FOLDER [CALIBRATED="NAME..."]   the figures of docs/calibration.md, beside quantize_static.
# The folders are those of bench-int8-layers.

.PHONY: bench-calibration

CALIBRATED ?= resnet18 resnet50 detr

bench-calibration: all $(VENV)/.installed
	@$(MAKE) $(SUBMAKE) $(ORT_LIBRARY)
	$(PYTHON) tests/bench/calibration.py $(BUILD)/onnxfuse $(ORT_LIBRARY) \
	    $(or $(SAMPLED),$(error name the models' folder as SAMPLED=)) $(CALIBRATED)
