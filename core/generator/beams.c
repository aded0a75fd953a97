#include "generator/beams.h"

#include <math.h>

const DType beam_types[BEAM_FIELD_COUNT] = {
    [BEAM_TOKENS] = DT_INT64,      [BEAM_CACHED] = DT_INT64, [BEAM_PARENTS] = DT_INT64,
    [BEAM_TOTALS] = DT_FLOAT,      [BEAM_ENDED] = DT_FLOAT,  [BEAM_BEST] = DT_INT64,
    [BEAM_BEST_LENGTH] = DT_INT64, [BEAM_OPEN] = DT_BOOL};

/* Each is [sources, candidates], best first. */
typedef struct {
    Value *totals, *tokens, *parents;
    Value *ends;   /* whether it ends its sequence */
    Value *length; /* of the sequences with it */
} Candidates;

static Value *never(Graph *g)
{
    return put_number(g, DT_FLOAT, -INFINITY);
}

static Value *first_column(Graph *g, Value *matrix)
{
    return put_columns(g, matrix, put_int(g, 0), put_int(g, 1));
}

static Value *pick(Graph *g, Value *matrix, Value *places)
{
    return PUT_ON_AXIS(g, GatherElements, 1, matrix, places);
}

static Value *flat(Graph *g, Value *value)
{
    return PUT(g, Reshape, value, put_int(g, -1));
}

Beams beams_start(Graph *g, const Search *search, Value *prompt)
{
    Value *sources = search->sources, *one = put_int(g, 1);
    Value *has_room = PUT(g, Less, search->prompt_length, search->max_length);
    return (Beams){{[BEAM_TOKENS] = prompt,
                    [BEAM_CACHED] = put_int(g, 0),
                    [BEAM_PARENTS] = put_range(g, put_int(g, 0), sources),
                    [BEAM_TOTALS] = put_filled(g, put_number(g, DT_FLOAT, 0), sources, one),
                    [BEAM_ENDED] = put_filled(g, never(g), sources, search->beams),
                    [BEAM_BEST] = prompt,
                    [BEAM_BEST_LENGTH] = put_filled(g, search->prompt_length, sources, one),
                    [BEAM_OPEN] = put_filled(g, has_room, sources, one)}};
}

/* The best of a source are among the best of its rows, so no total is added to a whole row. */
static Candidates gather_candidates(Graph *g, const Search *search, const Beams *beams, Top rows)
{
    const Tokens *ends = &search->settings->ends;
    Value *by_source = PUT_ON_AXIS(g, Concat, 0, search->sources, put_int(g, -1));
    Value *totals = PUT(g, Add, rows.values, put_as_column(g, beams->of[BEAM_TOTALS]));
    totals = PUT(g, Reshape, totals, by_source);
    Top top = put_top(g, totals, PUT(g, Min, search->candidates, put_size(g, totals, 1)));
    Value *first_rows = PUT(g, Mul, put_as_column(g, put_range(g, put_int(g, 0), search->sources)),
                            put_size(g, beams->of[BEAM_TOTALS], 1));

    Candidates found = {.totals = top.values};
    found.tokens = pick(g, PUT(g, Reshape, rows.places, by_source), top.places);
    found.parents = PUT(g, Add, PUT(g, Div, top.places, search->row_candidates), first_rows);
    found.length = PUT(g, Add, put_size(g, beams->of[BEAM_TOKENS], 1), put_int(g, 1));
    found.ends = PUT(g, GreaterOrEqual, found.length, search->max_length);
    for (size_t i = 0; i < ends->count; i++)
        found.ends = PUT(g, Or, found.ends, PUT(g, Equal, found.tokens, put_int(g, ends->at[i])));
    return found;
}

/* The sequences of the candidates at these places, and the rows that they come from. */
static Value *extend(Graph *g, const Beams *beams, const Candidates *found, Value *places,
                     Value **parents)
{
    *parents = flat(g, pick(g, found->parents, places));
    Value *earlier = PUT(g, Gather, beams->of[BEAM_TOKENS], *parents);
    return PUT_ON_AXIS(g, Concat, 1, earlier, put_as_column(g, pick(g, found->tokens, places)));
}

static Value *score_at(Graph *g, const Search *search, Value *totals, Value *length)
{
    Value *added = put_cast(g, PUT(g, Sub, length, search->prompt_length), DT_FLOAT);
    return PUT(g, Div, totals,
               PUT(g, Pow, added, put_number(g, DT_FLOAT, search->settings->length_penalty)));
}

/* A candidate may end a sequence only if it is good enough to have been a beam. */
static void keep_ended(Graph *g, const Search *search, const Beams *beams, const Candidates *found,
                       Beams *next)
{
    Value *zero = put_int(g, 0), *parents;
    Value *counts = PUT(g, And, found->ends, beams->of[BEAM_OPEN]);
    Value *scores =
        PUT(g, Where, counts, score_at(g, search, found->totals, found->length), never(g));
    scores = put_columns(g, scores, zero, search->beams);
    Top top = put_top(g, PUT_ON_AXIS(g, Concat, 1, beams->of[BEAM_ENDED], scores), search->beams);
    next->of[BEAM_ENDED] = top.values;

    Value *place = PUT(g, Sub, first_column(g, top.places), search->beams);
    Value *is_new = PUT(g, GreaterOrEqual, place, zero);
    Value *sequence = extend(g, beams, found, PUT(g, Max, place, zero), &parents);
    Value *padding =
        put_filled(g, put_int(g, search->settings->padding), search->sources, put_int(g, 1));
    next->of[BEAM_BEST] =
        PUT(g, Where, is_new, sequence, PUT_ON_AXIS(g, Concat, 1, beams->of[BEAM_BEST], padding));
    next->of[BEAM_BEST_LENGTH] = PUT(g, Where, is_new, found->length, beams->of[BEAM_BEST_LENGTH]);
}

/* At max_length every total is -inf, so every source closes. */
static Value *can_improve(Graph *g, const Search *search, const Beams *next, Value *length)
{
    const GenerationSettings *settings = search->settings;
    Value *worst = put_columns(g, next->of[BEAM_ENDED], put_int(g, -1), search->beams);
    bool looks_ahead = settings->stopping == STOP_WHEN_CERTAIN && settings->length_penalty > 0;
    Value *hoped = score_at(g, search, first_column(g, next->of[BEAM_TOTALS]),
                            looks_ahead ? search->max_length : length);
    Value *stops = PUT(g, Greater, worst, never(g));
    if (settings->stopping != STOP_AT_ONCE)
        stops = PUT(g, And, stops, search->is_greedy);
    Value *is_better = PUT(g, Greater, hoped, worst);
    return PUT(g, And, is_better, PUT(g, Not, stops));
}

Beams beams_advance(Graph *g, const Search *search, const Beams *beams, Value *logits)
{
    Value *tokens = beams->of[BEAM_TOKENS];
    Candidates found = gather_candidates(g, search, beams, score_tokens(g, search, tokens, logits));
    Top running = put_top(g, PUT(g, Where, found.ends, never(g), found.totals), search->beams);

    Beams next = {{[BEAM_CACHED] = put_size(g, tokens, 1), [BEAM_TOTALS] = running.values}};
    next.of[BEAM_TOKENS] = extend(g, beams, &found, running.places, &next.of[BEAM_PARENTS]);
    keep_ended(g, search, beams, &found, &next);
    next.of[BEAM_OPEN] =
        PUT(g, And, beams->of[BEAM_OPEN], can_improve(g, search, &next, found.length));
    return next;
}

/* As a scalar. The runtime reduces no bools, and older releases no int64 either. */
static Value *largest(Graph *g, Value *value)
{
    return put_with(g, OP_ReduceMax, IN(put_cast(g, value, DT_INT32)), INT_ATTR("keepdims", 0));
}

Value *beams_go_on(Graph *g, const Beams *beams)
{
    return put_cast(g, largest(g, beams->of[BEAM_OPEN]), DT_BOOL);
}

Value *beams_result(Graph *g, const Beams *beams)
{
    Value *length = flat(g, put_cast(g, largest(g, beams->of[BEAM_BEST_LENGTH]), DT_INT64));
    Value *best = put_columns(g, beams->of[BEAM_BEST], put_int(g, 0), length);
    return PUT(g, Unsqueeze, put_cast(g, best, DT_INT32), put_int(g, 1));
}
