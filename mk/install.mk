# Installing and packaging.
#
# make install        honours PREFIX and DESTDIR
# make wheel          dist/*.whl for glibc 2.28, with the libraries that it needs inside; needs micromamba
# make deb            dist/onnxfuse_*.deb
# make test-install   installs the wheel, the repository's git URL and the .deb, and tries each

.PHONY: install release packaging-tools wheel deb test-install suite-python

VERSION := $(shell sed -n 's/^\#define ONNXFUSE_VERSION "\(.*\)"/\1/p' core/onnxfuse.h)
PACKAGING_VENV := .venv-packaging
INSTALLED := $(DESTDIR)$(PREFIX)

# What the wheel, the Debian package and the image carry.
RELEASE_VARIANT ?= release
RELEASE := VARIANT=$(RELEASE_VARIANT) CFLAGS="-O2 -fstack-protector-strong -D_FORTIFY_SOURCE=2" \
           LDFLAGS="-s -Wl,-z,relro,-z,now"

release:
	@$(MAKE) $(SUBMAKE) $(RELEASE) $(or $(GOAL),all)

# The library is static, so a program links to all that it needs.
PKG_CONFIG_LINES := 'prefix=$(PREFIX)' '' 'Name: onnxfuse' \
    'Description: Turns an ONNX model into a faster one that computes the same thing' \
    'Version: $(VERSION)' 'Requires: $(CORE_PACKAGES)' 'Cflags: -I$${prefix}/include' \
    'Libs: -L$${prefix}/lib -lonnxfuse -lm'
INSTALL_TEXT := install -D -m 644 /dev/stdin

install: all
	install -D $(BUILD)/onnxfuse $(INSTALLED)/bin/onnxfuse
	install -D -m 644 $(BUILD)/libonnxfuse.a $(INSTALLED)/lib/libonnxfuse.a
	install -D -m 644 core/onnxfuse.h $(INSTALLED)/include/onnxfuse.h
	install -D -m 644 config/onnxfuse.ini $(INSTALLED)/share/onnxfuse/onnxfuse.ini
	printf '%s\n' $(PKG_CONFIG_LINES) | $(INSTALL_TEXT) $(INSTALLED)/lib/pkgconfig/onnxfuse.pc
	$(BUILD)/onnxfuse manual | $(INSTALL_TEXT) $(INSTALLED)/share/man/man1/onnxfuse.1
	$(BUILD)/onnxfuse completion | $(INSTALL_TEXT) $(INSTALLED)/share/bash-completion/completions/onnxfuse

# What the wheel and the Debian package share, so that `make -j` does not make it twice at once.
packaging-tools:
	@scripts/packages install build test deb
	@$(MAKE) $(SUBMAKE) $(GEN)/onnx.pb-c.h

$(PACKAGING_VENV)/.installed: requirements-packaging.txt | packaging-tools
	python3 -m venv $(PACKAGING_VENV)
	$(PACKAGING_VENV)/bin/pip install --quiet -r $<
	@touch $@

# The wheel is built against conda-forge's old glibc and its libraries, so that it runs on older
# systems than this one. inih and Landlock's header are not there, and come from this system.
# iconv is a library of its own there, which libarchive brings along.
WHEEL_GLIBC := 2.28
WHEEL_BASE := $(CURDIR)/build/manylinux/base
WHEEL_TOOLS = RELEASE_VARIANT=manylinux CC=$(WHEEL_BASE)/bin/$(shell uname -m)-conda-linux-gnu-gcc \
              CPPFLAGS="-I$(WHEEL_BASE)/include -include mk/glibc-$(WHEEL_GLIBC).h" \
              PKG_CONFIG_PATH=$(WHEEL_BASE)/lib/pkgconfig LDLIBS=-liconv

$(WHEEL_BASE)/.installed: requirements-wheel.txt | packaging-tools
	@command -v micromamba >/dev/null || { echo "make wheel needs micromamba; see docs/install.md" >&2; exit 1; }
	rm -rf build/manylinux
	CONDA_OVERRIDE_GLIBC=$(WHEEL_GLIBC) micromamba create --quiet --yes --prefix $(WHEEL_BASE) \
	    --override-channels --channel conda-forge --file $<
	cp $$(pkg-config --variable=includedir inih)/ini.h $(WHEEL_BASE)/include
	cp $$(pkg-config --variable=libdir inih)/libinih.a $(WHEEL_BASE)/lib
	install -D -m 644 /usr/include/linux/landlock.h $(WHEEL_BASE)/include/linux/landlock.h
	@touch $@

wheel: $(PACKAGING_VENV)/.installed $(WHEEL_BASE)/.installed packaging-tools
	rm -rf build/wheel dist/*.whl
	MAKEFLAGS= JOBS=$(JOBS) $(WHEEL_TOOLS) $(PACKAGING_VENV)/bin/python -m build --wheel --outdir build/wheel
	PATH="$(CURDIR)/$(PACKAGING_VENV)/bin:$$PATH" auditwheel repair --wheel-dir dist \
	    --plat manylinux_$(subst .,_,$(WHEEL_GLIBC))_$$(uname -m) build/wheel/*.whl

# debhelper works in a folder of its own, so that the checkout stays clean.
deb: packaging-tools
	rm -rf build/deb dist/*.deb
	mkdir -p build/deb dist
	cp -r debian build/deb
	printf '%s\n\n  * Release %s.\n\n -- %s  %s\n' 'onnxfuse ($(VERSION)) stable; urgency=medium' $(VERSION) \
	    "$$(sed -n 's/^Maintainer: //p' debian/control)" "$$(date -R)" > build/deb/debian/changelog
	cd build/deb && MAKEFLAGS= JOBS=$(JOBS) DEB_RULES_REQUIRES_ROOT=no debian/rules binary SOURCE=$(CURDIR)

test-install: wheel deb $(VENV)/.installed
	$(PYTHON) $(SERVICE_PYTEST) tests/install

suite-python: $(VENV)/.installed
	ONNXFUSE=build/asan/onnxfuse $(PYTHON) $(SERVICE_PYTEST) -n $(JOBS) tests/python
