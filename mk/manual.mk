# The manual.
#
# make reference                      fills the tables of docs/reference from the program's own
# make test-guides [ARGS="NAME..."]   runs every block of the guides on pretrained models; downloads 3 GB
#
# `make test` checks the links and those tables, and runs the guides' commands on tiny models.

.PHONY: reference suite-manual test-guides

reference: $(BUILD)/onnxfuse
	scripts/reference $<

suite-manual: $(BUILD)/onnxfuse $(VENV)/.installed
	$(PYTHON) $(SERVICE_PYTEST) -o 'pythonpath=tests/service tests/models' -n $(JOBS) tests/manual

test-guides: all
	@$(MAKE) $(SUBMAKE) $(EXPORTERS_VENV)/.installed
	PYTHONPATH=tests/service $(EXPORTERS_VENV)/bin/python tests/manual/run_guides.py build/guides $(ARGS)
