# The ONNX Runtime library that `make run` and the image verify with: the release that the tests
# use, taken out of its Python package.

ORT_LIBRARY := build/onnxruntime/libonnxruntime.so

# Some builds of the runtime report each model to their maker, also from the Python tests.
export ORT_DISABLE_TELEMETRY := 1

$(ORT_LIBRARY): requirements.txt
	@scripts/packages install ort
	@rm -rf $(@D)
	python3 -m pip install --quiet --no-deps --no-compile --only-binary :all: --target $(@D)/package \
	    "$$(grep '^onnxruntime==' $<)"
	@cd $(@D)/package/onnxruntime && cp LICENSE ThirdPartyNotices.txt ../.. && cp capi/libonnxruntime.so.* ../../$(@F)
	@rm -rf $(@D)/package

# make bench-verification [ARGS="CASE..."]   the time and the verdict of verification, on pretrained models.
.PHONY: bench-verification

bench-verification: all $(ORT_LIBRARY) $(EXPORTERS_VENV)/.installed
	$(EXPORTERS_VENV)/bin/python tests/bench/verification.py $(BUILD)/onnxfuse $(ORT_LIBRARY) $(PRETRAINED) $(ARGS)
