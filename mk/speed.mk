# How fast results run on this processor. Use an otherwise idle machine.
#
# make bench-forms [ARGS='packed ...']       each fused form against the best other way to run its site
# make bench-results [ARGS='reranker ...']   pretrained models at several batch sizes and sequence lengths;
#                                            it downloads and exports 1 GB into PRETRAINED, and keeps them
# make bench-convolutions [ARGS='piper ...'] vision and speech models on one thread and two, and their memory; it
#                                            downloads and exports 1 GB into CONVOLUTIONAL, and keeps them

.PHONY: bench-forms bench-results bench-convolutions

PRETRAINED ?= build/pretrained
CONVOLUTIONAL ?= build/convolutional

bench-forms: all $(VENV)/.installed
	$(PYTHON) tests/bench/forms.py $(BUILD)/onnxfuse $(ARGS)

bench-results: all $(VENV)/.installed $(EXPORTERS_VENV)/.installed
	$(EXPORTERS_VENV)/bin/python tests/bench/pretrained.py $(PRETRAINED)
	$(PYTHON) tests/bench/results.py $(BUILD)/onnxfuse $(PRETRAINED) $(ARGS)

bench-convolutions: all $(VENV)/.installed $(EXPORTERS_VENV)/.installed
	$(EXPORTERS_VENV)/bin/python tests/bench/convolution_models.py $(CONVOLUTIONAL) $(ARGS)
	$(PYTHON) tests/bench/convolutions.py $(BUILD)/onnxfuse $(CONVOLUTIONAL) $(ARGS)
