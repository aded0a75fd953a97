# make bench-precision [THREADS=1]   int8 against quantize_dynamic, and fp16, on pretrained weights.
# It downloads 1.7 GB of them, so neither `make test` nor CI runs it.

.PHONY: bench-precision

bench-precision: all $(EXPORTERS_VENV)/.installed
	$(EXPORTERS_VENV)/bin/python tests/bench/precision_models.py build/pretrained
	$(EXPORTERS_VENV)/bin/python tests/bench/precision.py $(BUILD)/onnxfuse build/pretrained $(THREADS)
