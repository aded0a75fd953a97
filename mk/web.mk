# The web page.
#
# make test-web                its tests, in headless Chromium
# make screenshot MODEL=FILE   docs/page.png; OPTIONS="precision=int8" chooses in the form

.PHONY: test-web screenshot

$(call objects,server/web/files.c): $(wildcard server/web/*.html server/web/*.css server/web/*.js)

test-web: $(VENV)/.installed $(ORT_LIBRARY)
	+@scripts/packages install browser && $(call build_variant,asan)
	ONNXFUSE=build/asan/onnxfuse ORT_LIBRARY=$(ORT_LIBRARY) $(PYTHON) $(SERVICE_PYTEST) tests/web

screenshot: $(VENV)/.installed $(ORT_LIBRARY)
	+@scripts/packages install browser && $(call build_variant,)
	PYTHONPATH=tests/service $(PYTHON) tests/web/screenshot.py $(ORT_LIBRARY) "$(MODEL)" docs/page.png $(OPTIONS)
