#include "pipeline/runner/runtime.h"

#include "support/clock.h"
#include "support/text.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static bool fail(Runtime *runtime, const char *message, int code)
{
    text_copy(runtime->error, sizeof runtime->error, message);
    runtime->error_code = code;
    return false;
}

bool runtime_ok(Runtime *runtime, OrtStatus *status)
{
    if (!status)
        return true;
    fail(runtime, runtime->api.GetErrorMessage(status), runtime->api.GetErrorCode(status));
    runtime->api.ReleaseStatus(status);
    return false;
}

typedef const OrtApiBase *(*GetBase)(void);

static GetBase find_entry(Runtime *runtime, const char *library)
{
    void *handle = dlopen(library, RTLD_NOW);
    GetBase get_base = handle ? dlsym(handle, "OrtGetApiBase") : NULL;

    if (!get_base)
        fail(runtime, dlerror(), 0);
    return get_base;
}

bool runtime_links(Runtime *runtime, const char *library)
{
    return find_entry(runtime, library) != NULL;
}

static bool load_table(Runtime *runtime, const char *library)
{
    GetBase get_base = find_entry(runtime, library);
    if (!get_base)
        return false;

    const OrtEntry *table = get_base()->GetApi(ORT_API_VERSION);
    if (!table)
        return fail(runtime, "it is older than ONNX Runtime 1.11", 0);
    runtime->version = get_base()->GetVersionString();
#define ORT_LOAD(place, result, name, ...) runtime->api.name = (result(*)(__VA_ARGS__))table[place];
    ORT_ENTRIES(ORT_LOAD)
    table = get_base()->GetApi(ORT_PROFILING_VERSION);
    runtime->enable_profiling = table ? (OrtEnableProfiling)table[ORT_PROFILING_PLACE] : NULL;
    return true;
}

/* The runtime's own choice, 0, counts the machine's cores, also those that it may not use. */
static int thread_count(int cores)
{
    return cores < sysconf(_SC_NPROCESSORS_ONLN) ? cores : 0;
}

/* Idle threads sleep: on a busy machine, spinning ones starve those that have work. */
static bool choose_threading(Runtime *runtime, int cores, OrtThreading **threading)
{
    const OrtApi *api = &runtime->api;

    return runtime_ok(runtime, api->CreateThreadingOptions(threading)) &&
           runtime_ok(runtime, api->SetGlobalIntraOpNumThreads(*threading, thread_count(cores))) &&
           runtime_ok(runtime, api->SetGlobalSpinControl(*threading, 0));
}

bool runtime_open(Runtime *runtime, const char *library, int cores)
{
    const OrtApi *api = &runtime->api;
    OrtThreading *threading;

    /* Both are read as the library starts. Some builds would report each model to their maker,
     * and TensorFloat-32 rounds more coarsely than the float32 threshold allows. */
    setenv("ORT_DISABLE_TELEMETRY", "1", 1);
    setenv("NVIDIA_TF32_OVERRIDE", "0", 1);
    runtime->is_serial = cores == 1;
    return load_table(runtime, library) && choose_threading(runtime, cores, &threading) &&
           runtime_ok(runtime, api->CreateEnvWithGlobalThreadPools(ORT_LOG_FATAL, "onnxfuse",
                                                                   threading, &runtime->env)) &&
           runtime_ok(runtime, api->DisableTelemetryEvents(runtime->env)) &&
           runtime_ok(runtime, api->CreateSessionOptions(&runtime->options)) &&
           runtime_ok(runtime, api->DisablePerSessionThreads(runtime->options)) &&
           runtime_ok(runtime, api->GetAllocatorWithDefaultOptions(&runtime->allocator));
}

bool runtime_use_cuda(Runtime *runtime)
{
    const OrtApi *api = &runtime->api;
    OrtCudaOptions *cuda;
    bool ok =
        runtime_ok(runtime, api->CreateCUDAProviderOptions(&cuda)) &&
        runtime_ok(runtime,
                   api->SessionOptionsAppendExecutionProvider_CUDA_V2(runtime->options, cuda));

    runtime->is_serial &= !ok;
    return ok;
}

double runtime_clock(const Runtime *runtime)
{
    struct timespec used;

    if (!runtime->is_serial || clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used) != 0)
        return clock_seconds();
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}

/* A message may quote the path, which on a server is no business of the client's. */
static void shorten_path(char *message, const char *path)
{
    const char *slash = strrchr(path, '/');
    size_t length = slash ? (size_t)(slash - path) + 1 : 0;

    for (char *at; length > 1 && (at = memmem(message, strlen(message), path, length));)
        memmove(at, at + length, strlen(at + length) + 1);
}

OrtSession *runtime_load(Runtime *runtime, const char *path)
{
    OrtSession *session;

    if (runtime_ok(runtime,
                   runtime->api.CreateSession(runtime->env, path, runtime->options, &session)))
        return session;
    shorten_path(runtime->error, path);
    return NULL;
}

static bool values_init(Runtime *runtime, Values *values, size_t count)
{
    *values = (Values){.names = calloc(count + 1, sizeof *values->names),
                       .values = calloc(count + 1, sizeof *values->values),
                       .owned = calloc(count + 1, sizeof *values->owned)};
    if (!values->names || !values->values || !values->owned)
        return fail(runtime, "out of memory", 0);
    values->count = count;
    return true;
}

bool runtime_name_outputs(Runtime *runtime, const OrtSession *session, Values *outputs)
{
    size_t count;
    bool ok = runtime_ok(runtime, runtime->api.SessionGetOutputCount(session, &count)) &&
              values_init(runtime, outputs, count);

    for (size_t i = 0; ok && i < count; i++)
        ok = runtime_ok(runtime, runtime->api.SessionGetOutputName(session, i, runtime->allocator,
                                                                   (char **)&outputs->names[i]));
    return ok;
}

static bool make_tensor(Runtime *runtime, const OnnxfuseTensor *tensor, void *data,
                        OrtValue **value)
{
    const OrtApi *api = &runtime->api;
    const OrtMemoryInfo *memory;

    if (tensor->type == TYPE_STRING)
        return runtime_ok(runtime, api->CreateTensorAsOrtValue(runtime->allocator, tensor->dims,
                                                               tensor->rank, TYPE_STRING, value)) &&
               runtime_ok(runtime,
                          api->FillStringTensor(*value, data, tensor->bytes / sizeof(char *)));
    return runtime_ok(runtime, api->AllocatorGetInfo(runtime->allocator, &memory)) &&
           runtime_ok(runtime,
                      api->CreateTensorWithDataAsOrtValue(memory, data, tensor->bytes, tensor->dims,
                                                          tensor->rank, tensor->type, value));
}

/* A container may outlive the feed and share its parts' memory, so that is the runtime's. */
static bool copy_part(Runtime *runtime, const OnnxfuseTensor *part, OrtValue **value)
{
    const OrtApi *api = &runtime->api;
    void *data;

    if (part->type == TYPE_STRING)
        return make_tensor(runtime, part, (void *)part->data, value);
    if (!runtime_ok(runtime, api->CreateTensorAsOrtValue(runtime->allocator, part->dims, part->rank,
                                                         part->type, value)) ||
        !runtime_ok(runtime, api->GetTensorMutableData(*value, &data)))
        return false;
    if (part->bytes)
        memcpy(data, part->data, part->bytes);
    return true;
}

static bool make_container(Runtime *runtime, const OnnxfuseTensor *container, OrtValue **value)
{
    int kind = container->kind == ONNXFUSE_MAP ? ORT_KIND_MAP : ORT_KIND_SEQUENCE;
    Values parts;
    bool ok = values_init(runtime, &parts, container->n_parts);

    for (size_t i = 0; ok && i < parts.count; i++)
        ok = copy_part(runtime, &container->parts[i], &parts.values[i]);
    ok = ok && runtime_ok(runtime, runtime->api.CreateValue((const OrtValue *const *)parts.values,
                                                            parts.count, kind, value));
    values_free(runtime, &parts);
    return ok;
}

static OnnxfuseTensor narrowed(OnnxfuseTensor tensor, int32_t *copy)
{
    for (size_t i = 0; i < tensor.bytes / sizeof(int64_t); i++) {
        int64_t element;
        memcpy(&element, (const char *)tensor.data + i * sizeof element, sizeof element);
        copy[i] = (int32_t)element;
    }
    tensor.type = TYPE_INT32;
    tensor.bytes /= 2;
    return tensor;
}

bool runtime_take_feed(Runtime *runtime, const OnnxfuseFeed *feed, bool narrow, Values *inputs)
{
    if (!values_init(runtime, inputs, feed->n_inputs))
        return false;
    for (size_t i = 0; i < feed->n_inputs; i++) {
        const OnnxfuseTensor *tensor = feed->inputs[i];
        size_t name_size = strlen(tensor->name) + 1;
        char *block = inputs->owned[i] = malloc(tensor->bytes + name_size);
        if (!block)
            return fail(runtime, "out of memory", 0);
        if (tensor->bytes)
            memcpy(block, tensor->data, tensor->bytes);
        inputs->names[i] = memcpy(block + tensor->bytes, tensor->name, name_size);
        bool narrows = narrow && tensor->type == TYPE_INT64 && !tensor->stays_wide;
        OnnxfuseTensor taken = narrows ? narrowed(*tensor, inputs->owned[i]) : *tensor;
        if (taken.kind == ONNXFUSE_TENSOR ? !make_tensor(runtime, &taken, block, &inputs->values[i])
                                          : !make_container(runtime, &taken, &inputs->values[i]))
            return false;
    }
    return true;
}

size_t values_find(const Values *values, const char *name)
{
    size_t index = 0;

    while (index < values->count && strcmp(values->names[index], name) != 0)
        index++;
    return index;
}

void values_release(const Runtime *runtime, Values *values)
{
    for (size_t i = 0; i < values->count; i++) {
        runtime->api.ReleaseValue(values->values[i]);
        values->values[i] = NULL;
    }
}

bool runtime_run(Runtime *runtime, OrtSession *session, const Values *inputs, Values *outputs)
{
    return runtime_run_with(runtime, session, NULL, inputs, outputs);
}

bool runtime_run_with(Runtime *runtime, OrtSession *session, const OrtRunOptions *options,
                      const Values *inputs, Values *outputs)
{
    values_release(runtime, outputs);
    return runtime_ok(runtime,
                      runtime->api.Run(session, options, inputs->names,
                                       (const OrtValue *const *)inputs->values, inputs->count,
                                       outputs->names, outputs->count, outputs->values));
}

OrtRunOptions *runtime_profiling(Runtime *runtime, const char *file_prefix)
{
    OrtRunOptions *options;
    bool ok = runtime->enable_profiling &&
              runtime_ok(runtime, runtime->api.CreateRunOptions(&options)) &&
              runtime_ok(runtime, runtime->enable_profiling(options, file_prefix));

    return ok ? options : NULL;
}

void values_free(const Runtime *runtime, Values *values)
{
    values_release(runtime, values);
    for (size_t i = 0; i < values->count; i++)
        free(values->owned[i]);
    free(values->names);
    free(values->values);
    free(values->owned);
    *values = (Values){0};
}
