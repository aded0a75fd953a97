/* What the program needs of the core to check a result by running it beside the original. It is
 * not installed.
 *
 * Each function reads `job->input` under the job's limits. Element types are ONNX's
 * TensorProto.DataType. */
#ifndef PROBING_H
#define PROBING_H

#include "onnxfuse.h"

typedef enum { ONNXFUSE_TENSOR, ONNXFUSE_SEQUENCE, ONNXFUSE_MAP } OnnxfuseValueKind;

typedef struct OnnxfuseTensor {
    const char *name;
    int32_t type;
    size_t rank;
    const int64_t *dims;
    const void *data; /* as in ONNX's raw_data; for strings, an array of `const char *` */
    size_t bytes;
    bool stays_wide; /* `input_type` leaves this input as it is */

    /* Another kind than a tensor has no data of its own, and the shape of its first part. */
    OnnxfuseValueKind kind;
    const struct OnnxfuseTensor *parts; /* a sequence's items, or a map's keys and values */
    size_t n_parts;
} OnnxfuseTensor;

/* What is lost where a feed is left out because it would take long. */
typedef enum {
    ONNXFUSE_FEED_NEEDED,
    ONNXFUSE_FEED_USEFUL, /* it passes a window */
    ONNXFUSE_FEED_SPARE   /* it is much like another */
} OnnxfuseFeedWorth;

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
    OnnxfuseFeedWorth worth;
    bool tentative; /* it may well be illegal, so its refusal is no news */
} OnnxfuseFeed;

/* Returns whether the model ran on the feed, which lasts only for the call. */
typedef bool (*OnnxfuseTryFeed)(void *context, const OnnxfuseFeed *feed);

/* Makes feeds of several shapes from what the graph demands of its inputs, under the options'
 * `dim`. A feed that did not run is followed by a plainer one of the same label. The same model
 * always gives the same feeds. */
OnnxfuseStatus onnxfuse_make_feeds(const OnnxfuseJob *job, OnnxfuseTryFeed try_feed, void *context,
                                   OnnxfuseError *error);

typedef struct {
    const char *output;
    size_t axis;        /* which `first` and `last` leave with length 1 */
    const char *mask;   /* the [batch, keys] input whose last columns tell padding; or NULL */
    bool zero_keeps;    /* that mask is not 0 at padding, but everywhere else */
    bool negatives_pad; /* it is 0 or less at padding */
    int64_t pad_id;     /* if not 0: it is this at padding, and anything else elsewhere */
    bool is_counted;    /* its sum tells the padding: all the tokens after that many */
} OnnxfuseTokenAxis;

typedef void (*OnnxfuseVisitTokenAxis)(void *context, const OnnxfuseTokenAxis *axis);

/* Visits each output of the original that the options' `tokens` cuts. */
OnnxfuseStatus onnxfuse_token_axes(const OnnxfuseJob *job, OnnxfuseVisitTokenAxis visit,
                                   void *context, OnnxfuseError *error);

/* Visits the first per-token output that has a mask, if there is one. The job needs options. */
OnnxfuseStatus onnxfuse_find_padding(const OnnxfuseJob *job, OnnxfuseVisitTokenAxis visit,
                                     void *context, OnnxfuseError *error);

/* The coarsest type that the model rounds its activations to: FLOAT, FLOAT16, BFLOAT16 or INT8. */
OnnxfuseStatus onnxfuse_coarsest_type(const OnnxfuseJob *job, int32_t *type, OnnxfuseError *error);

typedef enum {
    ONNXFUSE_OUTPUT_PLAIN,
    ONNXFUSE_OUTPUT_LOGITS, /* its last axis is read through a softmax, or for its top choice */
    ONNXFUSE_OUTPUT_CACHE,  /* keys or values, which the model also computes with */
    ONNXFUSE_OUTPUT_BOXES   /* one for each query of a detector, whether it found anything or not */
} OnnxfuseOutputKind;

typedef struct {
    const char *name;
    OnnxfuseOutputKind kind;
    bool scores_boxes;   /* these logits say what each query has found */
    bool is_probability; /* each element lies between 0 and 1 */
    bool may_be_random;  /* the model has operators of which nothing is known */
    bool is_decided;     /* it follows from a choice among floats, as an ArgMax's does */
    bool is_whole;       /* its floats were cast from integers or booleans */

    bool is_selection; /* its rows were picked by their scores */
    bool suppresses;   /* and by NonMaxSuppression */
    bool is_unordered; /* or by a TopK that does not sort them */
    bool has_fixed_rows;
    size_t row_axis;
} OnnxfuseOutput;

typedef void (*OnnxfuseVisitOutput)(void *context, const OnnxfuseOutput *output);

OnnxfuseStatus onnxfuse_describe_outputs(const OnnxfuseJob *job, OnnxfuseVisitOutput visit,
                                         void *context, OnnxfuseError *error);

/* Writes to `job->output` a copy whose weights have moved by an ulp. How far its outputs move is
 * the model's own noise. */
OnnxfuseStatus onnxfuse_nudge(const OnnxfuseJob *job, OnnxfuseError *error);

typedef struct {
    bool is_written; /* a model that needs no copy gets none */
    bool draws;
} OnnxfuseSteadying;

/* Writes to `job->output` a copy of `models[which]` that can be compared with such a copy of the
 * other: its random operators have seeds, and what amplifies rounding has a fixed input. The true
 * one is a further output, whose name starts with ONNXFUSE_INNER_PREFIX. */
OnnxfuseStatus onnxfuse_steady(const OnnxfuseJob *job, const char *const models[2], size_t which,
                               OnnxfuseSteadying *done, OnnxfuseError *error);

/* Writes to `job->output` a model of the same inputs whose one output has a float for each branch
 * of an If or a Loop, which is over 0 where the run takes it, and counts them. Where there are none
 * it writes nothing. */
OnnxfuseStatus onnxfuse_write_probe(const OnnxfuseJob *job, size_t *count, OnnxfuseError *error);

typedef struct {
    const char *node, *side;    /* the If or Loop, and "then", "else" or "loop" */
    bool is_changed;            /* the other model has no branch that computes the same */
    const char *const *weights; /* that no run has read */
    size_t n_weights;
} OnnxfuseBranch;

typedef struct {
    const char *other;   /* the model that the job's is compared with */
    const bool *reached; /* in the order of the probe's output */
    size_t count;
    void (*visit)(void *context, const OnnxfuseBranch *branch);
    void *context;
} OnnxfuseReach;

/* Visits each outermost branch that was not reached. */
OnnxfuseStatus onnxfuse_tell_unreached(const OnnxfuseJob *job, const OnnxfuseReach *reach,
                                       OnnxfuseError *error);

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

/* Writes `job->input` to `job->output` as it is, but for where its weights lie: that follows the
 * options' `storage`, as for a result. */
OnnxfuseStatus onnxfuse_copy(const OnnxfuseJob *job, OnnxfuseError *error);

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
