#include "pipeline/options.h"
#include "pipeline/runner/capture.h"
#include "pipeline/runner/confine.h"
#include "pipeline/runner/generations.h"
#include "pipeline/runner/moments.h"
#include "pipeline/runner/outputs.h"
#include "pipeline/runner/paths.h"
#include "pipeline/runner/ranges.h"
#include "pipeline/runner/reply.h"
#include "pipeline/runner/steps.h"
#include "pipeline/runner/webgpu.h"
#include "pipeline/samples/read.h"
#include "support/limits.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <unistd.h>

typedef struct {
    const json_t *request;
    Path library, original;
    OnnxfuseJob job; /* of the original */
    Path plugin;     /* WebGPU's, where that is the target and is installed */
    Adapter adapter;
    bool for_cuda, for_webgpu, stands_in, is_timed, profiles;
    int cores;
    Runtime runtime;
    Comparison comparison;
} Child;

/* Not every library of the parent has its descriptors closed at an exec. */
static void close_inherited(void)
{
    DIR *listing = opendir("/proc/self/fd");
    uint64_t number;

    if (!listing)
        _exit(EXIT_FAILURE);
    for (const struct dirent *entry; (entry = readdir(listing));)
        if (text_to_number(entry->d_name, &number) && number > REPLY_DESCRIPTOR &&
            (int)number != dirfd(listing))
            close((int)number);
    closedir(listing);
}

/* It dies with its parent, dumps no core, and is the kernel's first choice when memory runs out. */
static void become_expendable(void)
{
    int score = open("/proc/self/oom_score_adj", O_WRONLY | O_CLOEXEC);

    dprintf(score, "1000");
    close(score);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
}

/* Loading a model frees about as much as it keeps. Memory that goes back to the kernel must be
 * cleared and mapped anew for the next load or run, which is a seventh of a check. Keeping it
 * raises the peak by up to a fifth, which large models cannot afford. */
static void keep_freed_memory(json_int_t model_bytes)
{
    if (model_bytes > 512 << 20)
        return;
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, -1);
}

static bool exists(const char *path)
{
    return access(path, F_OK) == 0;
}

/* An upload can ask for a GPU's target, so that alone must loosen nothing. */
static bool has_gpu(const Child *child)
{
    bool nvidia = exists("/dev/nvidiactl") || exists("/dev/dxg");

    return *child->plugin.text ? nvidia || exists("/dev/dri") : child->for_cuda && nvidia;
}

static void confine(Child *child)
{
    bool in_software = *child->plugin.text && webgpu_allows_software();
    bool gpu = !in_software && has_gpu(child);
    child->profiles = child->is_timed && child->comparison.task == TASK_COMPARE && !gpu &&
                      !*child->plugin.text && capture_prepare();
    bool unprivileged = prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
    bool files = confine_files(json_object_get(child->request, "readable"), child->library.text,
                               child->plugin.text, gpu);
    bool calls = confine_calls(gpu, child->profiles, in_software && capture_temporary_files());

    reply_with(json_pack("{s{sb sb sb sb}}", "confinement", "no_new_privileges", unprivileged,
                         "seccomp", calls, "landlock", files, "gpu_access", gpu));
}

static _Noreturn void try_library(Child *child)
{
    bool loads = runtime_links(&child->runtime, child->library.text);

    reply_with(json_pack("{sb}", "library_loads", loads));
    reply_last(OBSTACLE, "%s", child->runtime.error);
}

/* The name of the target's provider; NULL where the CPU's is to run the models. */
static const char *use_gpu(Child *child)
{
    if (child->for_cuda && runtime_use_cuda(&child->runtime))
        return "CUDAExecutionProvider";
    if (!webgpu_use(&child->runtime, child->plugin.text, &child->adapter)) {
        child->adapter = (Adapter){0};
        return NULL;
    }
    reply_with(json_pack("{so sb}", "adapter", text_to_json(child->adapter.name), "in_software",
                         child->adapter.is_software));
    return WEBGPU_PROVIDER;
}

static void open_runtime(Child *child)
{
    Runtime *runtime = &child->runtime;

    if (!runtime_open(runtime, child->library.text, child->cores)) {
        reply_with(json_pack("{sb}", "library_loads", false));
        reply_last(OBSTACLE, "ort_library does not load: %s", runtime->error);
    }
    const char *provider = use_gpu(child);
    child->stands_in = (child->for_cuda || child->for_webgpu) && !provider;
    reply_with(json_pack("{so ss}", "runtime", text_to_json(runtime->version), "provider",
                         provider ? provider : "CPUExecutionProvider"));
}

static void study_original(Child *child)
{
    Comparison *comparison = &child->comparison;
    OnnxfuseError error;
    int32_t coarsest;

    if (onnxfuse_coarsest_type(&child->job, &coarsest, &error))
        reply_last(OBSTACLE, "the original cannot be read: %s", error.detail);
    comparison->exact = coarsest == TYPE_FLOAT && options_are_exact(child->job.options);
    reply_with(json_pack("{si}", "coarsest", coarsest));
}

static bool try_feed(void *comparison, const OnnxfuseFeed *feed)
{
    return comparison_try(comparison, feed);
}

static void refuse_feed(void *comparison, const char *label, const char *cause)
{
    comparison_refuse(comparison, label, cause);
}

/* A user's inputs are the better test of a lossy result, so made ones follow them only
 * into the branches that they have missed. */
static void run_feeds(Child *child)
{
    const json_t *given = json_object_get(child->request, "given");
    Comparison *comparison = &child->comparison;
    OnnxfuseError error;

    samples_read(&child->job, given, (SampleReader){try_feed, refuse_feed, .context = comparison});
    size_t ran = json_array_size(comparison->ran);
    reply_with(json_pack("{sI sI}", "given", (json_int_t)json_array_size(given), "given_ran",
                         (json_int_t)ran));
    comparison->made = true;
    comparison->supplements = ran > 0;
    if ((!ran || comparison_misses_branches(comparison) ||
         json_array_size(comparison->only) > ran) &&
        onnxfuse_make_feeds(&child->job, try_feed, comparison, &error) && !ran)
        comparison_refuse(comparison, "generated", error.detail);
}

static void open_copies(Child *child)
{
    const json_t *request = child->request;
    const json_t *probes = json_object_get(request, "probes");
    const json_t *branches = json_object_get(request, "branches");

    if (json_is_true(json_object_get(request, "seeded")))
        child->comparison.seeded = json_object_get(request, "models");
    for (size_t model = 0; model < MODEL_COUNT; model++) {
        json_int_t count = json_integer_value(json_array_get(branches, model));
        if (count > 0)
            reach_open(&child->comparison.reach[model], &child->runtime,
                       path_from_json(json_array_get(probes, model)).text, (size_t)count);
    }
}

static void tell_unreached(const Child *child)
{
    const json_t *models = json_object_get(child->request, "models");

    reply_with(json_pack("{so}", "unreached",
                         reach_findings(child->comparison.reach, child->job.options,
                                        path_from_json(json_array_get(models, ORIGINAL)).text,
                                        path_from_json(json_array_get(models, RESULT)).text)));
}

static void tell_times(Child *child)
{
    Comparison *comparison = &child->comparison;

    reply_step(STEP_TIME);
    reply_with(json_pack("{so}", "timings", comparison_time(comparison)));
    if (!child->profiles || !comparison->first_timed)
        return;
    reply_step(STEP_PROFILE);
    reply_with(
        json_pack("{so*}", "profile", comparison_profile(comparison, comparison->first_timed)));
}

static void measure(Child *child)
{
    Comparison *comparison = &child->comparison;

    for (int model = 0; model < MODEL_COUNT; model++)
        comparison->sessions[model] = comparison_load(
            &child->runtime, json_object_get(child->request, "models"), model, child->stands_in);
    reply_step(STEP_COMPARE);
    study_original(child);
    outputs_pair(comparison, &child->job);
    open_copies(child);
    run_feeds(child);
    if (!*comparison->fault)
        tell_unreached(child);
    reply_with(comparison_findings(comparison));
    if (child->is_timed && !*comparison->fault && !child->adapter.is_software)
        tell_times(child);
}

int child_main(void)
{
    json_t *request = json_loadf(stdin, 0, NULL);
    Problem problem;

    if (!request)
        return EXIT_FAILURE;
    Child child = {.request = request,
                   .library = path_from_json(json_object_get(request, "library")),
                   .original = path_from_json(json_object_get(request, "original"))};
    child.job =
        (OnnxfuseJob){.input = child.original.text,
                      .options = options_parse(json_object_get(request, "options"), &problem)};
    if (!child.job.options)
        _exit(EXIT_FAILURE);
    child.for_cuda = option_is(child.job.options, "target", "cuda");
    child.for_webgpu = option_is(child.job.options, "target", "webgpu");
    if (child.for_webgpu)
        child.plugin = webgpu_find_plugin(child.library.text);
    child.is_timed = json_is_true(json_object_get(request, "timed"));
    child.comparison =
        (Comparison){.runtime = &child.runtime,
                     .task = (Task)json_integer_value(json_object_get(request, "task")),
                     .only = json_object_get(request, "only"),
                     .is_brief = json_is_true(json_object_get(request, "brief")),
                     .narrow = option_is(child.job.options, "input_type", "int32"),
                     .ran = json_array(),
                     .refused = json_object()};

    child.cores = limits_cores(); /* while it can still read them */
    close_inherited();
    become_expendable();
    keep_freed_memory(json_integer_value(json_object_get(request, "bytes")));
    confine(&child);
    if (child.comparison.task == TASK_OPEN)
        try_library(&child);
    open_runtime(&child);
    if (json_object_get(request, "members"))
        steps_run(request, &child.runtime, child.comparison.task, child.stands_in);
    else if (json_object_get(request, "generator"))
        generations_run(request, &child.runtime, &child.job, child.stands_in);
    else if (child.comparison.task == TASK_RANGES)
        ranges_run(request, &child.runtime, &child.job);
    else if (child.comparison.task == TASK_MOMENTS)
        moments_run(request, &child.runtime, &child.job);
    else if (child.comparison.task != TASK_PROBE)
        measure(&child);
    _exit(EXIT_SUCCESS); /* sparing the runtime its slow teardown */
}
