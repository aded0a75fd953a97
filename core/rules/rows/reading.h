/* What the caller reads: the options `outputs` and `tokens`.
 *
 * Each only says so in the graph, by dropping outputs or by appending a Gather or a Where. The
 * demand analysis then saves the work, as it does for a model that has those nodes itself. */
#ifndef RULES_ROWS_READING_H
#define RULES_ROWS_READING_H

#include "rewrite/rule.h"

typedef enum { TOKENS_ALL, TOKENS_FIRST, TOKENS_LAST, TOKENS_UNPADDED } TokenChoice;

/* token_axes.c: for each of the model's outputs its token axis, or -1. Needs the facts. */
int *token_axes(Model *model);
bool is_cache_output(const Value *output);
bool is_kept_whole(const Model *model, int output);

/* streams.c */
typedef struct {
    Job *job;
    const Sym *batch, *length;
    Memo marks;
} Stream;

Stream stream_of(Model *model, Value *value, int token_axis);

/* Whether a Softmax or a fused operator attends to the stream's own tokens. Keys that an earlier
 * call has found to be so may be missed. */
bool stream_gives_keys(Stream *stream, const Node *attention);

/* Whether those tokens are its last keys. A cache of fixed size has them anywhere. */
bool stream_ends_keys(const Stream *stream, const Node *attention);

/* padding_input.c: the [batch, keys] input by which attention masks the tokens of this output. */
typedef struct {
    Value *input;   /* NULL if there is none */
    int64_t pad_id; /* these four as in OnnxfuseTokenAxis */
    bool zero_keeps, negatives_pad, is_counted;
} PaddingInput;

PaddingInput padding_input(Model *model, Value *output, int token_axis);

/* other_padding.c: an input of another shape that masks them, or NULL. */
const Value *other_padding_input(Model *model, Value *output, int token_axis);

/* These fail the job where the model has no such output or axis. */

/* kept_outputs.c: before the import. `names` is comma-separated. */
void keep_outputs(Model *model, const char *names);
const char *output_names(const Model *model); /* for a message */

/* reading.c */
typedef struct {
    TokenChoice choice;
    int *axes;
    PaddingInput *paddings; /* like the axes, one for each output */
} TokenReading;

TokenReading read_tokens(Model *model, TokenChoice choice);
void keep_tokens(Model *model, const Target *target, TokenChoice choice);

#endif
