/* A beam search as transformers runs it. With one beam it is the greedy search.
 *
 * A source starts with one row, and has one for each beam after the first step. */
#ifndef GENERATOR_BEAMS_H
#define GENERATOR_BEAMS_H

#include "generator/build.h"
#include "request/generator.h"

/* What no step changes. */
typedef struct {
    const GenerationSettings *settings;
    Value *sources, *beams, *prompt_length, *min_length, *max_length;
    Value *is_greedy;
    Value *candidates;     /* of a source: so many that one for each beam is no end token */
    Value *row_candidates; /* as many, if the vocabulary has them */
} Search;

/* What each step hands to the next. */
typedef enum {
    BEAM_TOKENS,      /* [rows, length] */
    BEAM_CACHED,      /* how many of those the cache holds */
    BEAM_PARENTS,     /* [rows]: the row of the cache that each goes on from */
    BEAM_TOTALS,      /* [sources, rows of each]: log-probabilities */
    BEAM_ENDED,       /* [sources, beams]: the best scores of ended sequences, or -inf */
    BEAM_BEST,        /* [sources, length]: the best of those sequences, padded */
    BEAM_BEST_LENGTH, /* [sources, 1] */
    BEAM_OPEN,        /* [sources, 1]: whether a source's search goes on */
    BEAM_FIELD_COUNT
} BeamField;

typedef struct {
    Value *of[BEAM_FIELD_COUNT];
} Beams;

extern const DType beam_types[BEAM_FIELD_COUNT];

Beams beams_start(Graph *g, const Search *search, Value *prompt);

/* `logits` are [rows, vocabulary]. */
Beams beams_advance(Graph *g, const Search *search, const Beams *beams, Value *logits);

/* A bool scalar. */
Value *beams_go_on(Graph *g, const Beams *beams);

/* [sources, 1, length], as int32. */
Value *beams_result(Graph *g, const Beams *beams);

/* scores.c: each row's best next tokens, as [rows, row_candidates]. */
Top score_tokens(Graph *g, const Search *search, Value *tokens, Value *logits);

#endif
