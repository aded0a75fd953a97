# make bench-headline [ARGS='reranker ...']   the table of README.md and docs/benchmarks.md, and docs/speed.svg. Use an
#     otherwise idle machine with 16 GB of memory. It keeps 25 GB in the folders of the other benchmarks.
# make headline-prepare, make headline-time   its two halves

.PHONY: bench-headline headline-prepare headline-time

NNCF := build/runtimes/nncf

# Without its dependencies, as one of them sends usage statistics.
$(NNCF)/.installed: | $(VENV)/.installed
	$(VENV)/bin/pip install --quiet --no-deps --no-compile --upgrade --target $(@D) \
	    nncf==3.4.0 markdown-it-py mdurl pydot rich tabulate
	@touch $@

HEADLINE = PYTHONPATH=build/runtimes/openvino:$(NNCF) $(EXPORTERS_VENV)/bin/python tests/bench/headline.py \
           --onnxfuse $(BUILD)/onnxfuse --ort-library $(ORT_LIBRARY) --pretrained $(PRETRAINED) --seq2seq $(SEQ2SEQ) \
           --convolutional $(CONVOLUTIONAL) --zoo $(SAMPLED)

bench-headline: headline-prepare
	@$(MAKE) $(SUBMAKE) headline-time

headline-prepare: all .venv-exporters/.installed build/runtimes/openvino/.installed $(NNCF)/.installed
	@$(MAKE) $(SUBMAKE) $(ORT_LIBRARY)
	$(HEADLINE) prepare $(ARGS)

headline-time:
	$(HEADLINE) time $(ARGS)
