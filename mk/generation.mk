# make bench-generation [ARGS='whisper-tiny ...']   BART, Whisper and T5 under each option for generation. It exports
#                                                   5 GB into SEQ2SEQ and keeps them, and needs 14 GB of memory.

.PHONY: bench-generation

SEQ2SEQ ?= build/seq2seq

bench-generation: all .venv-exporters/.installed
	$(EXPORTERS_VENV)/bin/python tests/bench/generation.py $(BUILD)/onnxfuse $(SEQ2SEQ) $(ARGS)
