/* A plain beam search for one source, against which search.onnx is checked. It shares no code with
 * that model's graph. */
#ifndef PIPELINE_RUNNER_REFERENCE_H
#define PIPELINE_RUNNER_REFERENCE_H

#include "request/generator.h"

enum { MAX_REFERENCE_BEAMS = 4, MAX_REFERENCE_LENGTH = 24 };

typedef struct {
    int64_t tokens[MAX_REFERENCE_LENGTH];
    size_t length;
} Sequence;

/* The rows of one step, which all have one length. */
typedef struct {
    Sequence sequences[MAX_REFERENCE_BEAMS];
    size_t parents[MAX_REFERENCE_BEAMS]; /* their rows in the step before */
    size_t count;
    size_t cached; /* the tokens that earlier steps have had */
} Rows;

/* Gives each row's logits for its next token. */
typedef void (*TakeStep)(void *context, const Rows *rows, double *logits);

typedef struct {
    Sequence prompt;
    size_t beams, min_length, max_length;
} SearchCase;

typedef struct {
    Sequence best;
    double margin; /* the least difference of scores by which it made a choice */
} Found;

/* `scores` has room for the logits of all rows. */
Found reference_search(const Generator *generator, const SearchCase *search, TakeStep take_step,
                       void *context, double *scores);

#endif
