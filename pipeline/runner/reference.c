#include "pipeline/runner/reference.h"

#include <math.h>
#include <string.h>

typedef struct {
    const GenerationSettings *settings;
    const SearchCase *search;
    size_t vocabulary;
    Rows rows;
    double totals[MAX_REFERENCE_BEAMS];
    double ended[MAX_REFERENCE_BEAMS]; /* the best scores of ended sequences, in order */
    Found found;
} Searcher;

static void normalize(double *scores, size_t count)
{
    double largest = -INFINITY, sum = 0;

    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, scores[i]);
    for (size_t i = 0; i < count; i++)
        sum += exp(scores[i] - largest);
    double shift = largest + log(sum);
    for (size_t i = 0; i < count; i++)
        scores[i] -= shift;
}

static bool has_token(const int64_t *tokens, size_t count, int64_t token)
{
    for (size_t i = 0; i < count; i++)
        if (tokens[i] == token)
            return true;
    return false;
}

static void ban(double *scores, Tokens tokens)
{
    for (size_t i = 0; i < tokens.count; i++)
        scores[tokens.at[i]] = -INFINITY;
}

static void discourage_repeats(const GenerationSettings *settings, const Sequence *row,
                               double *scores)
{
    size_t n = (size_t)settings->ngram;

    for (size_t i = 0; i < row->length; i++) {
        double *score = &scores[row->tokens[i]], penalty = settings->repetition_penalty;
        if (!has_token(row->tokens, i, row->tokens[i]))
            *score = *score < 0 ? *score * penalty : *score / penalty;
    }
    for (size_t i = 0; n && i + n <= row->length; i++)
        if (memcmp(&row->tokens[i], &row->tokens[row->length - n + 1], (n - 1) * sizeof(int64_t)) ==
            0)
            scores[row->tokens[i + n - 1]] = -INFINITY;
}

static int64_t forced_at(const Searcher *searcher, size_t length)
{
    const GenerationSettings *settings = searcher->settings;

    if (length + 1 == searcher->search->max_length && settings->forced_last != NO_TOKEN)
        return settings->forced_last;
    if (length == 1 && settings->forced_second != NO_TOKEN)
        return settings->forced_second;
    return length < settings->forced.count ? settings->forced.at[length] : NO_TOKEN;
}

static bool is_start(const Searcher *searcher, size_t length)
{
    const GenerationSettings *settings = searcher->settings;
    size_t start = searcher->search->prompt.length;

    start += start == 1 && settings->forced_second != NO_TOKEN;
    return length == (start > settings->forced.count ? start : settings->forced.count);
}

static void score_row(const Searcher *searcher, const Sequence *row, double *scores)
{
    const GenerationSettings *settings = searcher->settings;
    int64_t forced = forced_at(searcher, row->length);

    if (searcher->search->beams > 1)
        normalize(scores, searcher->vocabulary);
    discourage_repeats(settings, row, scores);
    ban(scores, settings->suppressed);
    if (row->length < searcher->search->min_length)
        ban(scores, settings->ends);
    if (is_start(searcher, row->length))
        ban(scores, settings->suppressed_at_start);
    for (size_t i = 0; forced != NO_TOKEN && i < searcher->vocabulary; i++)
        scores[i] = (int64_t)i == forced ? 0 : -INFINITY;
    if (settings->renormalizes)
        normalize(scores, searcher->vocabulary);
}

static size_t place_of_best(const double *scores, size_t count)
{
    size_t best = 0;

    for (size_t i = 1; i < count; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

/* Notes how near the two came. */
static bool beats(Searcher *searcher, double score, double other)
{
    if (isfinite(score - other))
        searcher->found.margin = fmin(searcher->found.margin, fabs(score - other));
    return score > other;
}

static double per_length(const Searcher *searcher, double total, size_t length)
{
    double added = (double)(length - searcher->search->prompt.length);

    return total / pow(added, searcher->settings->length_penalty);
}

static void end_sequence(Searcher *searcher, const Sequence *sequence, double total)
{
    double score = per_length(searcher, total, sequence->length);

    if (beats(searcher, score, searcher->ended[0]))
        searcher->found.best = *sequence;
    for (double *kept = searcher->ended; kept < searcher->ended + searcher->search->beams; kept++) {
        double lower = fmin(*kept, score);
        *kept = fmax(*kept, score);
        score = lower;
    }
}

/* Takes candidates, best first, until each beam has one that goes on. */
static void choose(Searcher *searcher, double *totals)
{
    const SearchCase *search = searcher->search;
    const Tokens *ends = &searcher->settings->ends;
    const Rows old = searcher->rows;
    size_t count = old.count * searcher->vocabulary, filled = 0;
    size_t place = place_of_best(totals, count);
    bool is_last = old.sequences[0].length + 1 == search->max_length;

    for (size_t rank = 0; (is_last ? rank : filled) < search->beams && totals[place] > -INFINITY;
         rank++) {
        size_t parent = place / searcher->vocabulary;
        int64_t token = (int64_t)(place % searcher->vocabulary);
        double total = totals[place];
        Sequence sequence = old.sequences[parent];

        sequence.tokens[sequence.length++] = token;
        if (!is_last && !has_token(ends->at, ends->count, token)) {
            searcher->rows.sequences[filled] = sequence;
            searcher->rows.parents[filled] = parent;
            searcher->totals[filled++] = total;
        } else if (rank < search->beams) {
            end_sequence(searcher, &sequence, total);
        }
        totals[place] = -INFINITY;
        place = place_of_best(totals, count);
        beats(searcher, total, totals[place]);
    }
    for (; filled < search->beams; filled++) {
        searcher->rows.sequences[filled] = searcher->rows.sequences[0];
        searcher->rows.parents[filled] = searcher->rows.parents[0];
        searcher->totals[filled] = -INFINITY;
    }
    searcher->rows.cached = old.sequences[0].length;
}

static bool goes_on(Searcher *searcher)
{
    const GenerationSettings *settings = searcher->settings;
    const SearchCase *search = searcher->search;
    double worst = searcher->ended[search->beams - 1];
    bool looks_ahead = settings->stopping == STOP_WHEN_CERTAIN && settings->length_penalty > 0;
    size_t length = looks_ahead ? search->max_length : searcher->rows.cached + 1;

    if (worst > -INFINITY && (search->beams == 1 || settings->stopping == STOP_AT_ONCE))
        return false;
    return beats(searcher, per_length(searcher, searcher->totals[0], length), worst);
}

Found reference_search(const Generator *generator, const SearchCase *search, TakeStep take_step,
                       void *context, double *scores)
{
    Searcher searcher = {&generator->settings, search, (size_t)generator->vocabulary,
                         .rows.count = search->beams, .found = {search->prompt, INFINITY}};

    for (size_t row = 0; row < search->beams; row++) {
        searcher.rows.sequences[row] = search->prompt;
        searcher.totals[row] = row ? -INFINITY : 0;
        searcher.ended[row] = -INFINITY;
    }
    do {
        take_step(context, &searcher.rows, scores);
        for (size_t row = 0; row < search->beams; row++) {
            double *own = scores + row * searcher.vocabulary;
            score_row(&searcher, &searcher.rows.sequences[row], own);
            for (size_t i = 0; i < searcher.vocabulary; i++)
                own[i] += searcher.totals[row];
        }
        choose(&searcher, scores);
    } while (goes_on(&searcher));
    return searcher.found;
}
