/* ONNX Runtime, loaded at run time. Only the child process uses it, and leaves the library, its
 * sessions and its names for the process's end to free. A call that fails sets `error`. */
#ifndef PIPELINE_RUNNER_RUNTIME_H
#define PIPELINE_RUNNER_RUNTIME_H

#include "pipeline/runner/ort_api.h"
#include "probing.h"

typedef struct {
    OrtApi api;
    OrtEnableProfiling enable_profiling; /* NULL in an older release */
    const char *version;
    OrtEnv *env;
    OrtSessionOptions *options;
    OrtAllocator *allocator;
    bool is_serial; /* a run does all its work on the calling thread */
    char error[400];
    int error_code;
} Runtime;

/* The inputs or the outputs of a run. A zeroed one is empty. */
typedef struct {
    size_t count;
    const char **names;
    OrtValue **values;
    void **owned; /* for each input, its data and its name in one block */
} Values;

/* Consumes the status of a call to the library. */
bool runtime_ok(Runtime *runtime, OrtStatus *status);

/* Whether the library loads, and is ONNX Runtime. */
bool runtime_links(Runtime *runtime, const char *library);

/* `cores` are those that this process may keep busy. */
bool runtime_open(Runtime *runtime, const char *library, int cores);

/* For the sessions loaded from now on. False where the library or the machine has no CUDA. */
bool runtime_use_cuda(Runtime *runtime);

/* Under the default graph optimization, and on threads that all sessions share. */
OrtSession *runtime_load(Runtime *runtime, const char *path);

/* Gives `outputs` the names of the session's outputs, and no values yet. */
bool runtime_name_outputs(Runtime *runtime, const OrtSession *session, Values *outputs);

/* Copies the feed, with `narrow` its int64 as int32. Call values_free whatever it returns. */
bool runtime_take_feed(Runtime *runtime, const OnnxfuseFeed *feed, bool narrow, Values *inputs);

/* Seconds for timing runs. Where those are serial it is the thread's CPU time, which other work on
 * the machine does not stretch. */
double runtime_clock(const Runtime *runtime);

/* Replaces the values of `outputs`. */
bool runtime_run(Runtime *runtime, OrtSession *session, const Values *inputs, Values *outputs);
bool runtime_run_with(Runtime *runtime, OrtSession *session, const OrtRunOptions *options,
                      const Values *inputs, Values *outputs);

/* For runs that each write a profile, to a file whose name starts so. NULL in an older release. */
OrtRunOptions *runtime_profiling(Runtime *runtime, const char *file_prefix);

/* `values->count` where there is none of this name. */
size_t values_find(const Values *values, const char *name);

/* The first keeps the names, for another run. */
void values_release(const Runtime *runtime, Values *values);
void values_free(const Runtime *runtime, Values *values);

#endif
