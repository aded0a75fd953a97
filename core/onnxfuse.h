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
 * ONNXFUSE_OK. It runs no model, and so refuses verify=require, tolerance, repair and tune. */
OnnxfuseStatus onnxfuse_optimize(const OnnxfuseJob *job, OnnxfuseResult *result,
                                 OnnxfuseError *error);

/* Calls `visit` with the location of each external data file that `model` names, once each and
 * relative to its folder. */
OnnxfuseStatus onnxfuse_data_files(const char *model,
                                   void (*visit)(void *context, const char *location),
                                   void *context, OnnxfuseError *error);

/* The same for `job->input`, under the job's limits. */
OnnxfuseStatus onnxfuse_job_data_files(const OnnxfuseJob *job,
                                       void (*visit)(void *context, const char *location),
                                       void *context, OnnxfuseError *error);

/* Writes `job->input` to `job->output` as it is, but for where its weights lie: that follows the
 * options' `storage`, as for a result. */
OnnxfuseStatus onnxfuse_copy(const OnnxfuseJob *job, OnnxfuseError *error);

/* The rules as JSON text, {"rules": [{"name", "summary", "targets": ["cpu", ...]}]}, in the order
 * in which they run. The caller frees it with free(); NULL when out of memory. */
char *onnxfuse_rules_json(void);

/* The rest serves a caller that checks a result by running it beside the original. Each function
 * reads `job->input` under the job's limits. Element types are ONNX's TensorProto.DataType. */

typedef struct {
    const char *name;
    int32_t type;
    size_t rank;
    const int64_t *dims;
    const void *data; /* as in ONNX's raw_data; for strings, an array of `const char *` */
    size_t bytes;
} OnnxfuseTensor;

/* The inputs of one run. */
typedef struct {
    const char *label;
    const OnnxfuseTensor *const *inputs;
    size_t n_inputs;
    bool blind_rows; /* its masks may leave a query with no key to attend to */
    bool typical;    /* large enough for timing */
    /* NULL, or for each input NULL or an output's name: that output of the run before this one is
     * the truer value for it, as a decoder goes on from its own cache. */
    const char *const *carried;
    uint64_t positions; /* tokens or pixels, by which a run's time grows; 0 if unknown */
} OnnxfuseFeed;

/* Returns whether the model ran on the feed, which lasts only for the call. */
typedef bool (*OnnxfuseTryFeed)(void *context, const OnnxfuseFeed *feed);

/* Makes feeds of several shapes from what the graph demands of its inputs, under the options'
 * `dim`. A feed that did not run is followed by a plainer one of the same label. The same model
 * always gives the same feeds. */
OnnxfuseStatus onnxfuse_make_feeds(const OnnxfuseJob *job, OnnxfuseTryFeed try_feed, void *context,
                                   OnnxfuseError *error);

/* Reads one feed from input_0.pb, input_1.pb and so on in `folder`. A tensor that does not name an
 * input is for the one at its position. */
OnnxfuseStatus onnxfuse_read_feed(const OnnxfuseJob *job, const char *folder,
                                  OnnxfuseTryFeed try_feed, void *context, OnnxfuseError *error);

typedef struct {
    const char *output;
    size_t axis;      /* which `first` and `last` leave with length 1 */
    const char *mask; /* the [batch, keys] input whose last columns tell padding; or NULL */
    bool zero_keeps;  /* that mask is not 0 at padding, but everywhere else */
    int64_t pad_id;   /* if not 0: it is this at padding, and anything else elsewhere */
    bool is_counted;  /* its sum tells the padding: all the tokens after that many */
} OnnxfuseTokenAxis;

typedef void (*OnnxfuseVisitTokenAxis)(void *context, const OnnxfuseTokenAxis *axis);

/* Visits each output of the original that the options' `tokens` cuts. */
OnnxfuseStatus onnxfuse_token_axes(const OnnxfuseJob *job, OnnxfuseVisitTokenAxis visit,
                                   void *context, OnnxfuseError *error);

/* The coarsest type that the model rounds its activations to: FLOAT, FLOAT16, BFLOAT16 or INT8. */
OnnxfuseStatus onnxfuse_coarsest_type(const OnnxfuseJob *job, int32_t *type, OnnxfuseError *error);

typedef enum {
    ONNXFUSE_OUTPUT_PLAIN,
    ONNXFUSE_OUTPUT_LOGITS, /* its last axis is read through a softmax, or for its top choice */
    ONNXFUSE_OUTPUT_CACHE   /* keys or values, which the model also computes with */
} OnnxfuseOutputKind;

typedef struct {
    const char *name;
    OnnxfuseOutputKind kind;
} OnnxfuseOutput;

typedef void (*OnnxfuseVisitOutput)(void *context, const OnnxfuseOutput *output);

OnnxfuseStatus onnxfuse_describe_outputs(const OnnxfuseJob *job, OnnxfuseVisitOutput visit,
                                         void *context, OnnxfuseError *error);

/* Writes to `job->output` a copy whose weights have moved by an ulp. How far its outputs move is
 * the model's own noise. */
OnnxfuseStatus onnxfuse_nudge(const OnnxfuseJob *job, OnnxfuseError *error);

#define ONNXFUSE_INNER_PREFIX "inner:"

typedef struct {
    const char *name;
    const char *const *sources; /* the nearest inner values that it is computed from */
    size_t n_sources;
    bool adds; /* it is their sum */
} OnnxfuseInner;

typedef struct {
    const char *const *names; /* of the values; NULL for all floats that depend on an input */
    size_t n_names;
    void (*visit)(void *context, const OnnxfuseInner *inner); /* optional; sources come first */
    void *context;
} OnnxfuseExposure;

/* Writes to `job->output` a copy that also gives inner values as float outputs, each under its name
 * after ONNXFUSE_INNER_PREFIX. One in a branch that is not taken is empty. */
OnnxfuseStatus onnxfuse_expose(const OnnxfuseJob *job, const OnnxfuseExposure *exposure,
                               OnnxfuseError *error);

/* Writes to `job->output` a copy with standard operators in place of those that only a GPU can
 * run, and counts them. Where there are none it writes nothing. */
OnnxfuseStatus onnxfuse_spell_out(const OnnxfuseJob *job, uint64_t *count, OnnxfuseError *error);

/* The bytes in an element of a float, integer or bool type; 0 for any other. */
size_t onnxfuse_number_size(int32_t type);

/* Converts aligned elements of such a type. */
void onnxfuse_widen(int32_t type, const void *elements, size_t count, double *numbers);

/* Overwrites control codes and bytes that are not UTF-8 with '?', as in reports and errors. */
void onnxfuse_make_printable(char *text);

/* As Jansson's json_dumps, but whole or NULL: that drops a key when its buffer cannot grow. */
struct json_t;
char *onnxfuse_json_text(const struct json_t *document, size_t flags);

#endif
