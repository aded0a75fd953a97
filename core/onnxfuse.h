/* onnxfuse: turn an ONNX model into a faster one that computes the same thing.
 *
 * The library holds no global state, never exits or aborts, and may run any number of jobs on
 * different threads at once. Later releases only append to the enums and structs below, and a
 * zeroed field always means the default, so fill structs with designated initializers. */
#ifndef ONNXFUSE_H
#define ONNXFUSE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define ONNXFUSE_VERSION "0.2.0"

typedef enum {
    ONNXFUSE_OK,
    ONNXFUSE_INVALID_OPTION,
    ONNXFUSE_NOT_ONNX,      /* some other kind of file */
    ONNXFUSE_INVALID_MODEL, /* ONNX, but cut short or inconsistent */
    ONNXFUSE_MISSING_DATA,  /* an external data file is absent */
    ONNXFUSE_MODEL_LIMIT,   /* too many nodes, or nested too deeply */
    ONNXFUSE_MEMORY_LIMIT,
    ONNXFUSE_TIME_LIMIT,
    ONNXFUSE_CANCELLED,
    ONNXFUSE_DISK_FULL,
    ONNXFUSE_IO_ERROR,
    ONNXFUSE_INTERNAL_ERROR
} OnnxfuseStatus;

/* The stable name of a status, such as "invalid_model". */
const char *onnxfuse_status_code(OnnxfuseStatus status);

typedef struct {
    OnnxfuseStatus status;
    char detail[768]; /* the cause and what to do about it; valid UTF-8 without control codes */
} OnnxfuseError;

/* Job options, set by the names and values that the HTTP API and the command line use. */
typedef struct OnnxfuseOptions OnnxfuseOptions;

OnnxfuseOptions *onnxfuse_options_new(void); /* NULL when out of memory */
void onnxfuse_options_free(OnnxfuseOptions *options);

/* `dim` and the comma-separated lists accumulate; for the others the last value wins. */
OnnxfuseStatus onnxfuse_options_set(OnnxfuseOptions *options, const char *name, const char *value,
                                    OnnxfuseError *error);

/* Refuses a combination that makes no sense. Call it after the last onnxfuse_options_set. */
OnnxfuseStatus onnxfuse_options_check(const OnnxfuseOptions *options, OnnxfuseError *error);

/* The canonical value of a single-valued option such as "target"; NULL for any other name. */
const char *onnxfuse_options_get(const OnnxfuseOptions *options, const char *name);

/* The options as JSON text, {"options": [{"name", "help", "choices" or "placeholder", "default"
 * where there is one, "repeatable"}]}. The caller frees it with free(); NULL when out of memory. */
char *onnxfuse_options_json(void);

/* Called on the job's own thread, at most a few milliseconds of work apart. `stage` is "load",
 * "optimize" or "write"; `progress` runs from 0 to 1 over the whole job. False cancels the job. */
typedef bool (*OnnxfuseProgress)(void *context, const char *stage, double progress);

typedef struct {
    const char *input;  /* the model file; its external data is read from beside it */
    const char *output; /* the result; its external data, by default goes to this path + ".data" */
    const OnnxfuseOptions *options;
    uint64_t max_memory; /* bytes for the graph, weights not counted; default 4 GiB */
    uint64_t max_nodes;  /* default 2,000,000 */
    double max_seconds;  /* default none */
    bool durable;        /* sync the result and its folder to disk before returning */
    OnnxfuseProgress on_progress;
    void *context;
    /* Names beside `output` for its external data, which is shared evenly among them. */
    const char *const *data_files;
    size_t n_data_files;
} OnnxfuseJob;

typedef struct {
    char *report;       /* JSON text; the caller frees it with free() */
    char summary[256];  /* one line of printable ASCII */
    bool external_data; /* the input had some, or the result outgrew 2 GiB: it has some too */
} OnnxfuseResult;

/* Runs one job. The output files appear whole or not at all, and `result` is filled only on
 * ONNXFUSE_OK. It runs no model, and so refuses verify=require, tolerance, calibrate, repair and
 * tune; but with the option `plan` it makes again what those have found. */
OnnxfuseStatus onnxfuse_optimize(const OnnxfuseJob *job, OnnxfuseResult *result,
                                 OnnxfuseError *error);

/* Calls `visit` with the location of each external data file that `job->input` names, once each
 * and relative to its folder. */
OnnxfuseStatus onnxfuse_job_data_files(const OnnxfuseJob *job,
                                       void (*visit)(void *context, const char *location),
                                       void *context, OnnxfuseError *error);

/* The rules as JSON text, {"rules": [{"name", "summary", "targets": ["cpu", ...]}]}, in the order
 * in which they run. The caller frees it with free(); NULL when out of memory. */
char *onnxfuse_rules_json(void);

#endif
