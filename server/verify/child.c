#include "server/verify/child.h"

#include "server/base/files.h"
#include "server/model/options.h"
#include "server/verify/comparison.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

#define MEASURED_DIGITS JSON_REAL_PRECISION(8)

typedef struct {
    char **words;
    OnnxfuseJob job; /* of the original */
    Runtime runtime;
    Comparison comparison;
    bool stands_in; /* the CPU, for a GPU */
    uint64_t spelled_out;
    json_t *verification;
} Child;

static void begin_step(Step step)
{
    if (write(STEP_DESCRIPTOR, &(char){(char)step}, 1) != 1)
        _exit(EXIT_FAILURE); /* the parent has gone */
}

static void save_verdict(const Child *child)
{
    const char *scratch = child->words[WORD_SCRATCH];
    Path draft = path_format("%s/draft.json", scratch);

    if (json_dump_file(child->verification, draft.text, MEASURED_DIGITS) != 0 ||
        rename(draft.text, PATH("%s/" VERDICT_FILE, scratch)) != 0)
        _exit(EXIT_FAILURE);
}

/* Each is false, so that a function can end with one. */
#define CONCLUDE(child, ...) (status_set((child)->verification, __VA_ARGS__), false)
#define GIVE_UP(child, ...) CONCLUDE(child, VERDICT_INCONCLUSIVE, __VA_ARGS__)

static bool open_runtime(Child *child)
{
    Runtime *runtime = &child->runtime;
    bool for_cuda = strcmp(onnxfuse_options_get(child->job.options, "target"), "cuda") == 0;

    if (!runtime_open(runtime, child->words[WORD_LIBRARY]))
        return GIVE_UP(child, "ort_library does not load: %s", runtime->error);
    child->stands_in = for_cuda && !runtime_use_cuda(runtime);
    json_object_set_new(child->verification, "runtime", text_to_json(runtime->version));
    json_object_set_new(child->verification, "provider",
                        json_string(for_cuda && !child->stands_in ? "CUDAExecutionProvider"
                                                                  : "CPUExecutionProvider"));
    return true;
}

static bool load(Child *child, int model)
{
    const char *name = model == ORIGINAL ? "original" : "result";
    const char *path = child->words[model == ORIGINAL ? WORD_ORIGINAL : WORD_RESULT];
    Path copy = path_format("%s/%s.onnx", child->words[WORD_SCRATCH], name);
    OnnxfuseError error;

    begin_step(model == ORIGINAL ? STEP_LOAD_ORIGINAL : STEP_LOAD_RESULT);
    if (child->stands_in && onnxfuse_spell_out(&(OnnxfuseJob){.input = path, .output = copy.text},
                                               &child->spelled_out, &error))
        return GIVE_UP(child, "the %s cannot be spelled out for the CPU: %s", name, error.detail);
    child->comparison.sessions[model] =
        runtime_load(&child->runtime, child->spelled_out ? copy.text : path);
    if (child->comparison.sessions[model])
        return true;

    bool needs_gpu = child->stands_in && child->runtime.error_code == ORT_NOT_IMPLEMENTED;
    return CONCLUDE(child, model == ORIGINAL || needs_gpu ? VERDICT_INCONCLUSIVE : VERDICT_FAILED,
                    "the %s does not load: %s", name, child->runtime.error);
}

static bool prepare(Child *child)
{
    Comparison *comparison = &child->comparison;
    OnnxfuseError error;
    int32_t coarsest;

    if (onnxfuse_coarsest_type(&child->job, &coarsest, &error))
        return GIVE_UP(child, "the original cannot be read: %s", error.detail);
    comparison->runtime = &child->runtime;
    comparison->threshold =
        threshold_choose(coarsest, onnxfuse_options_get(child->job.options, "precision"));
    return open_runtime(child) && load(child, ORIGINAL) && load(child, RESULT) &&
           (comparison_begin(comparison) || GIVE_UP(child, "%s", child->runtime.error));
}

static bool try_feed(void *comparison, const OnnxfuseFeed *feed)
{
    return comparison_try(comparison, feed);
}

static int is_data_set(const struct dirent *entry)
{
    const char *number = text_after(entry->d_name, "test_data_set_");

    return number && text_to_number(number, &(uint64_t){0});
}

/* Returns how many sets lie beside the original. */
static int try_users_feeds(Child *child)
{
    Path folder = path_folder(child->job.input);
    struct dirent **sets = NULL;
    int count = scandir(PATH("%s.", folder.text), &sets, is_data_set, versionsort);
    OnnxfuseError error;

    for (int i = 0; i < count; i++) {
        if (onnxfuse_read_feed(&child->job, PATH("%s%s", folder.text, sets[i]->d_name), try_feed,
                               &child->comparison, &error))
            json_object_set_new(child->comparison.refused, sets[i]->d_name,
                                json_string(error.detail));
        free(sets[i]);
    }
    free(sets);
    return count < 0 ? 0 : count;
}

/* A user's inputs are the better test of a lossy result, so they are not mixed with made ones. */
static Verdict compare(Child *child)
{
    Comparison *comparison = &child->comparison;
    OnnxfuseError error;

    begin_step(STEP_RUN);
    size_t given = (size_t)try_users_feeds(child), ran = json_array_size(comparison->ran);
    if (!ran && onnxfuse_make_feeds(&child->job, try_feed, comparison, &error))
        json_object_set_new(comparison->refused, "generated", json_string(error.detail));

    Verdict verdict = comparison_conclude(comparison, child->verification);
    if (ran < given && !*comparison->fault)
        status_add(child->verification, "%zu of the %zu given sets did not fit the original",
                   given - ran, given);
    if (child->stands_in) {
        json_object_set_new(child->verification, "spelled_out",
                            json_integer((json_int_t)child->spelled_out));
        status_add(child->verification, "there is no CUDA provider, so both ran on the CPU");
    }
    if (child->spelled_out)
        status_add(child->verification, "%llu GPU-only nodes were spelled out in standard ones",
                   (unsigned long long)child->spelled_out);
    return verdict;
}

/* The verdict is saved first, since timing may be what runs into the limit. */
static void verify(Child *child)
{
    bool timed = strcmp(child->words[WORD_TIMING], "timed") == 0;
    Verdict verdict = prepare(child) ? compare(child) : VERDICT_FAILED;

    save_verdict(child);
    if (!timed || verdict == VERDICT_FAILED || child->stands_in || !child->comparison.kept.names)
        return;
    begin_step(STEP_TIME);
    json_object_set_new(child->verification, "latency", comparison_time(&child->comparison));
    save_verdict(child);
}

/* It dies with its parent, dumps no core, and is the kernel's first choice when memory runs out. */
static void become_expendable(void)
{
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    dprintf(score, "1000");
    close(score);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    begin_step(STEP_START);
}

int child_main(char **words, int count)
{
    json_t *list;
    Problem problem;

    if (count < WORD_OPTIONS)
        return EXIT_FAILURE;
    become_expendable();
    list = json_array();
    for (int i = WORD_OPTIONS; i < count; i++)
        json_array_append_new(list, json_string(words[i]));

    Child child = {.words = words,
                   .job = {.input = words[WORD_ORIGINAL], .options = options_parse(list, &problem)},
                   .verification = json_pack("{ss ss}", "status", "", "detail", "")};
    if (!child.job.options || !child.verification)
        _exit(EXIT_FAILURE);
    verify(&child);
    _exit(EXIT_SUCCESS); /* sparing the runtime its slow teardown */
}
