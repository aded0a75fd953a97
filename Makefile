# make           build build/onnxfuse; installs nothing
# make run       install what is missing, build and serve
# make test      install what is missing, build and run every test
# make lint      clang-format, clang-tidy, mypy and ruff
# make install   honours PREFIX and DESTDIR; mk/install.mk also has the wheel and the Debian package
#
# VARIANT=asan or VARIANT=tsan builds with sanitizers into build/asan or build/tsan.
# WERROR=1 turns warnings into errors.

PREFIX ?= /usr/local
CFLAGS ?= -O2 -g
JOBS ?= $(shell nproc)

BUILD := build$(if $(VARIANT),/$(VARIANT))
GEN := build/gen
VENV := .venv
PYTHON := $(VENV)/bin/python
SUBMAKE := --no-print-directory -j$(JOBS)

CORE_PACKAGES := libprotobuf-c jansson
SERVER_PACKAGES := libmicrohttpd inih sqlite3 libarchive libcurl libcrypto zlib libpq libisal \
                   libxml-2.0 libseccomp liblzma

# The sanitizer build also checks the graph's invariants after every rewrite.
FLAGS_asan := -O1 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all \
              -fno-omit-frame-pointer -DONNXFUSE_CHECKED
FLAGS_tsan := -O1 -fsanitize=thread
WARNINGS := -Wall -Wextra -Wconversion -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla \
            $(if $(WERROR),-Werror)
SOURCE_FLAGS = -std=c11 -D_GNU_SOURCE -I. -Icore -isystem $(GEN) \
               $(patsubst -I%,-isystem %,$(shell pkg-config --cflags $(CORE_PACKAGES) $(SERVER_PACKAGES) 2>/dev/null))
CODE_FLAGS = $(CFLAGS) $(FLAGS_$(VARIANT)) -pthread -ffp-contract=off
CORE_LIBS = $(shell pkg-config --libs $(CORE_PACKAGES)) -lm
SERVER_LIBS = $(shell pkg-config --libs $(SERVER_PACKAGES)) -ldl $(CORE_LIBS) $(LDLIBS)

sources = $(sort $(shell find $(1) -name '*.c' 2>/dev/null))
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
CORE_OBJECTS := $(call objects,$(call sources,core) $(GEN)/onnx.pb-c.c)
SERVER_SOURCES := $(call sources,server pipeline support)
SERVER_OBJECTS := $(call objects,$(SERVER_SOURCES))
CORE := $(BUILD)/libonnxfuse-core.a

.PHONY: all run clean packages
.DELETE_ON_ERROR:
.SECONDARY:

all: $(BUILD)/onnxfuse $(BUILD)/libonnxfuse.a

packages:
	@scripts/packages check build

$(GEN)/%.pb-c.c $(GEN)/%.pb-c.h: proto/%.proto | packages
	@mkdir -p $(GEN)
	protoc-c --proto_path=proto --c_out=$(GEN) $<

# The generated header is a system one to the compiler, so -MMD leaves it out.
$(BUILD)/obj/%.o: %.c $(GEN)/onnx.pb-c.h | packages
	@mkdir -p $(@D)
	@echo "cc $<"
	@$(CC) $(SOURCE_FLAGS) $(CPPFLAGS) $(WARNINGS) $(CODE_FLAGS) -MMD -MP -c $< -o $@

$(CORE): $(CORE_OBJECTS)
	@rm -f $@
	@$(AR) rcs $@ $^

# The installed library exports the public header's names only.
$(BUILD)/libonnxfuse.a: $(CORE_OBJECTS) core/onnxfuse.h
	@$(LD) -r $(CORE_OBJECTS) -o $(@:.a=.o)
	@objcopy $$(grep -ow 'onnxfuse_[a-z_]*' core/onnxfuse.h | sed 's/^/--keep-global-symbol=/') $(@:.a=.o)
	@$(AR) rcs $@ $(@:.a=.o)

$(BUILD)/onnxfuse: $(SERVER_OBJECTS) $(CORE_OBJECTS)
	@echo "ld $@"
	@$(CC) $(CODE_FLAGS) $(LDFLAGS) $^ $(SERVER_LIBS) -o $@

$(VENV)/.installed: requirements.txt
	@scripts/packages install test
	python3 -m venv $(VENV)
	$(VENV)/bin/pip install --quiet -r requirements.txt
	@touch $@

run:
	@scripts/packages install build
	@$(MAKE) $(SUBMAKE) all $(ORT_LIBRARY)
	ONNXFUSE_ORT_LIBRARY="$${ONNXFUSE_ORT_LIBRARY-$(ORT_LIBRARY)}" $(BUILD)/onnxfuse serve $(ARGS)

clean:
	rm -rf build

include $(sort $(wildcard mk/*.mk))
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
