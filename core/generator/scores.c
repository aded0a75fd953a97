/* The settings that rule tokens out or in, in the order in which transformers applies them. */
#include <math.h>

#include "generator/beams.h"

static Value *penalize_repeats(Graph *g, Value *scores, Value *tokens, double penalty)
{
    Value *factor = put_number(g, DT_FLOAT, penalty);
    Value *old = PUT_ON_AXIS(g, GatherElements, 1, scores, tokens);
    Value *is_negative = PUT(g, Less, old, put_number(g, DT_FLOAT, 0));
    Value *lowered = PUT(g, Where, is_negative, PUT(g, Mul, old, factor), PUT(g, Div, old, factor));
    return PUT_ON_AXIS(g, ScatterElements, 1, scores, tokens, lowered);
}

/* For each n-gram so far: its last token if the others are the row's latest, else NO_TOKEN. */
static Value *completing_tokens(Graph *g, Value *tokens, Value *length, int64_t n)
{
    Value *count = PUT(g, Max, PUT(g, Sub, length, put_int(g, n - 1)), put_int(g, 0));
    Value *found = put_columns(g, tokens, put_int(g, n - 1), length);
    for (int64_t i = 0; i < n - 1; i++) {
        Value *latest = PUT(g, Add, count, put_int(g, i));
        Value *earlier = put_columns(g, tokens, put_int(g, i), latest);
        Value *now = put_columns(g, tokens, latest, PUT(g, Add, latest, put_int(g, 1)));
        found = PUT(g, Where, PUT(g, Equal, earlier, now), found, put_int(g, NO_TOKEN));
    }
    return found;
}

static Value *tokens_if(Graph *g, Value *condition, Tokens tokens)
{
    return PUT(g, Where, condition, put_ints(g, tokens.count, tokens.at), put_int(g, NO_TOKEN));
}

/* The length at which the model first chooses freely. */
static Value *start_length(Graph *g, const Search *search)
{
    const GenerationSettings *settings = search->settings;
    int64_t forced =
        MAX((int64_t)settings->forced.count, settings->forced_second == NO_TOKEN ? 0 : 2);
    return PUT(g, Max, search->prompt_length, put_int(g, forced));
}

/* [rows, any], with NO_TOKEN for those that do not apply now. */
static Value *banned_tokens(Graph *g, const Search *search, Value *tokens, Value *length)
{
    const GenerationSettings *settings = search->settings;
    Value *banned = put_int(g, NO_TOKEN);
    if (settings->suppressed.count)
        banned = put_ints(g, settings->suppressed.count, settings->suppressed.at);
    if (settings->ends.count)
        banned =
            PUT_ON_AXIS(g, Concat, 0, banned,
                        tokens_if(g, PUT(g, Less, length, search->min_length), settings->ends));
    if (settings->suppressed_at_start.count)
        banned = PUT_ON_AXIS(g, Concat, 0, banned,
                             tokens_if(g, PUT(g, Equal, length, start_length(g, search)),
                                       settings->suppressed_at_start));
    banned = put_filled(g, banned, put_size(g, tokens, 0), put_int(g, 1));
    if (!settings->ngram)
        return banned;
    return PUT_ON_AXIS(g, Concat, 1, banned, completing_tokens(g, tokens, length, settings->ngram));
}

/* It adds a last column of -inf, for NO_TOKEN to pick. */
static Value *rule_out(Graph *g, Value *scores, Value *banned)
{
    Value *never = put_number(g, DT_FLOAT, -INFINITY);
    Value *spare = put_filled(g, never, put_size(g, scores, 0), put_int(g, 1));
    Value *wider = PUT_ON_AXIS(g, Concat, 1, scores, spare);
    return PUT_ON_AXIS(g, ScatterElements, 1, wider, banned,
                       PUT(g, Expand, never, PUT(g, Shape, banned)));
}

static Value *force_at(Graph *g, Value *forced, Value *length, Value *position, int64_t token)
{
    if (token == NO_TOKEN)
        return forced;
    return PUT(g, Where, PUT(g, Equal, length, position), put_int(g, token), forced);
}

/* The token that must come next, or NO_TOKEN. */
static Value *forced_token(Graph *g, const Search *search, Value *length)
{
    const GenerationSettings *settings = search->settings;
    Value *forced = put_int(g, NO_TOKEN);
    for (size_t i = 0; i < settings->forced.count; i++)
        forced = force_at(g, forced, length, put_int(g, (int64_t)i), settings->forced.at[i]);
    forced = force_at(g, forced, length, put_int(g, 1), settings->forced_second);
    return force_at(g, forced, length, PUT(g, Sub, search->max_length, put_int(g, 1)),
                    settings->forced_last);
}

/* A forced token is certain, so it is a row's one candidate. */
static Top force(Graph *g, const Search *search, Top top, Value *forced)
{
    if (forced->tensor)
        return top;
    Value *is_free = PUT(g, Equal, forced, put_int(g, NO_TOKEN));
    Value *is_first =
        PUT(g, Equal, put_range(g, put_int(g, 0), search->row_candidates), put_int(g, 0));
    Value *certain =
        PUT(g, Where, is_first, put_number(g, DT_FLOAT, 0), put_number(g, DT_FLOAT, -INFINITY));
    return (Top){PUT(g, Where, is_free, top.values, certain),
                 PUT(g, Where, is_free, top.places, forced)};
}

Top score_tokens(Graph *g, const Search *search, Value *tokens, Value *logits)
{
    const GenerationSettings *settings = search->settings;
    Value *length = put_size(g, tokens, 1), *scores = PUT(g, LogSoftmax, logits);
    /* A greedy search penalizes the logits themselves, whose signs are others. */
    if (settings->repetition_penalty != 1)
        scores = penalize_repeats(g, PUT(g, Where, search->is_greedy, logits, scores), tokens,
                                  settings->repetition_penalty);
    scores = rule_out(g, scores, banned_tokens(g, search, tokens, length));
    if (settings->renormalizes)
        scores = PUT(g, LogSoftmax, scores);
    Top top = put_top(g, scores, search->row_candidates);
    return force(g, search, top, forced_token(g, search, length));
}
