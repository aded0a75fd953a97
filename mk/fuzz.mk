# libFuzzer under AddressSanitizer and UBSan; needs clang. A finding is written to build/fuzz/work,
# and `../fuzz_NAME FILE` repeats it from there.
#
# make test-fuzz                    a short run of each target, from a fixed seed
# make fuzz-load [SECONDS=1200]     the pre-scan, the loader and the writer, on any bytes
# make fuzz-form [SECONDS=1200]     the reader of multipart forms
# make fuzz-plan [SECONDS=1200]     the reader of plan files
# make fuzz-settings [SECONDS=1200] the reader of generation_config.json
# make fuzz-npz [SECONDS=1200]      the reader of .npz files, and the fitting of their arrays to a model
# make fuzz-events [SECONDS=1200]   the reader of what the runtime's profiler writes
# make fuzz-pipeline [SECONDS=1200] whole jobs, on mutations of the fixtures and of random graphs

.PHONY: test-fuzz fuzzers fuzz-load fuzz-pipeline fuzz-form fuzz-plan fuzz-settings fuzz-npz fuzz-events

FLAGS_fuzz := $(FLAGS_asan) -fsanitize=fuzzer-no-link
FUZZ_WORK := build/fuzz/work
FUZZ_SEEDS := $(FUZZ_WORK)/.seeded

# -no-pie fixes the seed of the hash maps. Stack addresses still vary, so the short runs take no
# hints from the values that are compared.
build/fuzz/fuzz_pipeline: build/fuzz/obj/tests/fuzz/mutate.o
build/fuzz/fuzz_form: $(addprefix build/fuzz/obj/,server/http/form.o support/problem.o support/text.o)
build/fuzz/fuzz_npz: $(addprefix build/fuzz/obj/,$(addprefix pipeline/samples/,npz.o npy_header.o npy_data.o) \
                                                 support/problem.o support/text.o)
build/fuzz/fuzz_npz: CORE_LIBS += $(shell pkg-config --libs libarchive)
build/fuzz/fuzz_events: $(addprefix build/fuzz/obj/,pipeline/runner/events.o support/text.o)
build/fuzz/fuzz_%: build/fuzz/obj/tests/fuzz/fuzz_%.o build/fuzz/obj/tests/fuzz/harness.o $(CORE)
	@$(CC) $(CODE_FLAGS) -fsanitize=fuzzer -no-pie $(LDFLAGS) $(filter %.o,$^) $(CORE) $(CORE_LIBS) -o $@

fuzzers:
	@scripts/packages install build fuzz
	@$(MAKE) $(SUBMAKE) VARIANT=fuzz CC=clang $(addprefix build/fuzz/fuzz_,load pipeline form plan settings npz events)

$(FUZZ_SEEDS): tests/fuzz/seeds.py tests/fuzz/plan.json tests/fuzz/settings.json tests/fuzz/events.txt \
               $(VENV)/.installed
	PYTHONPATH=tests/models $(PYTHON) $< $(FUZZ_WORK)
	@mkdir -p $(FUZZ_WORK)/form
	@printf -- '--edge\r\nContent-Disposition: form-data; name="a"; filename*=utf-8\47\47b%%20c\r\n\r\nd\r\n--edge--' > $(FUZZ_WORK)/form/seed
	@install -D -m 644 tests/fuzz/plan.json $(FUZZ_WORK)/plan/seed
	@install -D -m 644 tests/fuzz/settings.json $(FUZZ_WORK)/settings/seed
	@install -D -m 644 tests/fuzz/events.txt $(FUZZ_WORK)/events/seed
	@touch $@

FUZZ_FLAGS_load := -max_len=8192
FUZZ_FLAGS_npz := -max_len=2048
FUZZ_FLAGS_pipeline := -cross_over=0 -mutate_depth=3
# $(call fuzz,NAME,FLAGS): new inputs go to NAME-found, so that the seeds stay as they are.
fuzz = cd $(FUZZ_WORK) && mkdir -p $(1)-found && \
       ../fuzz_$(1) -timeout=30 -verbosity=0 -print_final_stats=1 $(FUZZ_FLAGS_$(1)) $(2) $(1)-found $(1)

test-fuzz: fuzzers $(FUZZ_SEEDS)
	rm -rf $(FUZZ_WORK)/*-found
	$(call fuzz,load,-seed=1 -reload=0 -use_cmp=0 -runs=20000)
	$(call fuzz,pipeline,-seed=1 -reload=0 -use_cmp=0 -runs=1000)
	$(call fuzz,form,-seed=1 -reload=0 -use_cmp=0 -runs=5000)
	$(call fuzz,plan,-seed=1 -reload=0 -use_cmp=0 -runs=20000)
	$(call fuzz,settings,-seed=1 -reload=0 -use_cmp=0 -runs=20000)
	$(call fuzz,npz,-seed=1 -reload=0 -use_cmp=0 -runs=5000)
	$(call fuzz,events,-seed=1 -reload=0 -use_cmp=0 -runs=5000)

fuzz-load fuzz-pipeline fuzz-form fuzz-plan fuzz-settings fuzz-npz fuzz-events: fuzz-%: fuzzers $(FUZZ_SEEDS)
	$(call fuzz,$*,-entropic_scale_per_exec_time=1 -max_total_time=$(or $(SECONDS),1200))
