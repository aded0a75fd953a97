#include "pipeline/judge/judge.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <string.h>

/* An error of up to this many times the original's own noise is no sign of a fault. It passes
 * while it is at most so many times the limit; beyond that a fault could hide in it. */
#define NOISE_FACTOR 8
#define EXACT_CEILING 100
#define COARSE_CEILING 5

/* A mean's limit times these holds for each set, for each row, and for what logits stand for. */
#define SET_SLACK 10
#define ROW_SLACK 50
#define BYSTANDER_SLACK 10

/* Of the largest value. Rows that are smaller still are all rounding, even in float32. */
#define LAST_BITS 1e-6

#define GAP_SHARE 0.25    /* of what a value may move by, for a gap that no error explains */
#define EXACT_STRAYS 0.01 /* of a selection's weight: one overlap may lie at its threshold */
#define EXACT_CHANGES 0.5 /* of the batch's items */
#define GROSS_SHARE 0.01  /* of the limit, where an error is large for its own set */

enum { MAX_CRITERIA = 8, SELECTION_CRITERIA = 3, ROWS_FOR_A_SHARE = 30, CHOICES_FOR_ONE_TIE = 8 };

typedef struct {
    const char *before, *after; /* the words around the figure */
    const char *worst;          /* the set on which it is worst */
    double figure, limit;
} Criterion;

typedef struct {
    Criterion at[MAX_CRITERIA]; /* the first that is zeroed ends them */
} Criteria;

const char *verdict_name(Verdict verdict)
{
    static const char *const names[] = {"passed", "inconclusive", "failed"};

    return names[verdict];
}

static Criterion by_distance(const OutputFigures *output, double limit)
{
    return (Criterion){"has a cosine distance of", ", row by row", output->worst.distance,
                       output->cosine_distance, limit};
}

/* The divergence cannot tell two nearly flat distributions apart, so the distance has a say too. */
static Criteria for_logits(const Threshold *threshold, const OutputFigures *output)
{
    bool enough_rows = output->logit_rows >= ROWS_FOR_A_SHARE;

    return (Criteria){{
        {"has a KL divergence of", " nats", output->worst.kl, output->kl, threshold->max_kl},
        {"has a KL divergence of", " nats on one set", output->worst.kl, output->set_kl,
         SET_SLACK * threshold->max_kl},
        {"has a different top-1 choice in", " of its rows", output->worst.kl,
         enough_rows ? 1 - output->top_agreement : 0, 1 - threshold->min_top_agreement},
        by_distance(output, BYSTANDER_SLACK * threshold->max_distance),
    }};
}

/* How far a value may move, as a share of its size: unit vectors at the largest distance allowed
 * are this far apart. */
static double allowed_share(const Threshold *threshold)
{
    return threshold_is_exact(threshold) ? threshold->max_relative_error
                                         : sqrt(2 * threshold->max_distance);
}

static Criteria for_values(const Threshold *threshold, const OutputFigures *output)
{
    double limit = threshold->max_distance;

    return (Criteria){{
        {"is not as large as the original's, by", " of its norm", output->worst.error,
         fabs(output->gain - 1), allowed_share(threshold)},
        by_distance(output, limit),
        {"has a cosine distance of", " as a whole", output->worst.error, 1 - output->cosine, limit},
        {"has a cosine distance of", " on one set", output->worst.distance, output->set_distance,
         SET_SLACK * limit},
        {"has a cosine distance of", " in one row", output->worst.row, output->row_distance,
         ROW_SLACK * limit},
    }};
}

/* One set of large values must not hide the others' errors, nor one noisy set excuse them. */
static Criteria for_exact_values(const Threshold *threshold, const OutputFigures *output)
{
    double limit = threshold->max_relative_error;

    return (Criteria){{
        {"is off by", " of its largest value", output->worst.error,
         fmax(output->relative_error, output->mask_error), limit},
        {"is off by", " of its largest value on most sets", output->worst.error,
         output->median_error, limit},
        {"is off by", " of its largest value on a set of far smaller ones", output->worst.gross,
         threshold->given ? 0 : output->gross_error, GROSS_SHARE * limit},
    }};
}

/* A cache is judged by the logits of the steps that go on from it. */
static Criteria for_numbers(const Threshold *threshold, const OutputFigures *output)
{
    if (threshold_is_exact(threshold))
        return for_exact_values(threshold, output);
    if (output->logit_rows)
        return for_logits(threshold, output);
    if (threshold->has_logits && output->is_cache)
        return (Criteria){{by_distance(output, BYSTANDER_SLACK * threshold->max_distance)}};
    return for_values(threshold, output);
}

static Criteria criteria_of(const Threshold *threshold, const OutputFigures *output)
{
    Criteria numbers = for_numbers(threshold, output);
    double share = allowed_share(threshold);
    Criteria all = {{
        {"has other rows, which weigh", " of all", output->worst.strays, output->strays,
         fmax(share, EXACT_STRAYS)},
        {"has other rows or another order, where the scores are", " of the largest from a tie",
         output->worst.gap, output->score_gap, GAP_SHARE * share},
        {"has other rows or another order in", " of the cases", output->worst.strays,
         threshold_is_exact(threshold) && !threshold->given ? output->changed : 0, EXACT_CHANGES},
    }};

    memcpy(all.at + SELECTION_CRITERIA, numbers.at,
           sizeof all.at - SELECTION_CRITERIA * sizeof *all.at);
    return all;
}

PRINTF_LIKE(3, 4)
static Judgement judgement(Verdict verdict, const char *worst, const char *format, ...)
{
    Judgement made = {verdict, DBL_MAX, worst, false, ""};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(made.reason, sizeof made.reason, format, arguments);
    va_end(arguments);
    return made;
}

static Judgement apply(const Criterion *criterion, double noise, double ceiling)
{
    double figure = criterion->figure, limit = fmax(criterion->limit, NOISE_FACTOR * noise);
    Judgement made = judgement(VERDICT_PASSED, criterion->worst, "%s %.3g%s", criterion->before,
                               figure, criterion->after);

    made.excess = figure / limit;
    made.by_noise = figure > criterion->limit && figure <= limit;
    if (figure > limit) {
        made.verdict = VERDICT_FAILED;
        text_append(made.reason, sizeof made.reason, "; %.3g is allowed", limit);
        if (limit > criterion->limit)
            text_append(made.reason, sizeof made.reason, ", %d times the original's own noise",
                        NOISE_FACTOR);
    } else if (figure > ceiling * criterion->limit) {
        made.verdict = VERDICT_INCONCLUSIVE;
        text_append(made.reason, sizeof made.reason,
                    ", but the original amplifies rounding: moving its weights and inputs by an "
                    "ulp gives %.3g, which hides any fault",
                    noise);
    }
    return made;
}

bool judgement_is_worse(const Judgement *judgement, const Judgement *other)
{
    return judgement->verdict != other->verdict ? judgement->verdict > other->verdict
                                                : judgement->excess > other->excess;
}

/* The first criterion that fails is the plainest to tell. */
static Judgement judge_floats(const Threshold *threshold, const OutputFigures *output,
                              const OutputFigures *noise)
{
    Criteria own = criteria_of(threshold, output), noises = {0};
    double ceiling = threshold_is_exact(threshold) ? EXACT_CEILING : COARSE_CEILING;
    Judgement worst = {.excess = -1};
    bool by_noise = false;

    if (!threshold_is_exact(threshold) && !threshold->given &&
        fmax(output->relative_error, output->mask_error) <= LAST_BITS)
        own.at[SELECTION_CRITERIA] = (Criterion){0};
    if (noise)
        noises = criteria_of(threshold, noise);
    for (size_t i = 0; i < MAX_CRITERIA && own.at[i].before && worst.verdict != VERDICT_FAILED;
         i++) {
        Judgement next = apply(&own.at[i], noises.at[i].figure, ceiling);
        by_noise |= next.by_noise;
        worst = judgement_is_worse(&next, &worst) ? next : worst;
    }
    worst.by_noise = by_noise;
    return worst;
}

/* Only a choice among floats can fall otherwise at a near tie, and only now and then. One choice
 * alone, among few, says nothing either way. */
static Judgement judge_integers(const Threshold *threshold, const OutputFigures *output,
                                const OutputFigures *noise)
{
    bool may_tie = output->is_decided && !threshold_is_exact(threshold);
    bool is_rare = (double)output->unequal <= allowed_share(threshold) * (double)output->telling ||
                   (output->unequal == 1 && output->elements >= CHOICES_FOR_ONE_TIE);
    const char *excuse = noise && output->unequal <= NOISE_FACTOR * noise->unequal
                             ? ", as it does when the original's weights and inputs move by an ulp"
                         : may_tie && output->unequal == 1
                             ? ", as it may at a near tie; more sets of inputs would tell"
                             : "";
    Judgement made =
        judgement(*excuse ? VERDICT_INCONCLUSIVE : VERDICT_FAILED, output->worst.unequal,
                  "differs in %" PRId64 " of %" PRId64 " elements%s", output->unequal,
                  output->elements, excuse);

    if (may_tie && is_rare)
        made = (Judgement){VERDICT_PASSED, .inputs = output->worst.unequal};
    return made;
}

static Judgement judge_figures(const Threshold *threshold, const OutputFigures *output,
                               const OutputFigures *noise)
{
    const char *fault = output->fault;

    if (*fault && noise && *noise->fault)
        return judgement(VERDICT_INCONCLUSIVE, output->worst.fault,
                         "%.100s, as happens when the original's weights and inputs move by an ulp",
                         fault);
    if (*fault)
        return judgement(VERDICT_FAILED, output->worst.fault, "%.100s", fault);
    if (output->unreadable)
        return judgement(VERDICT_INCONCLUSIVE, "", "is of a type that cannot be compared");

    Judgement floats = judge_floats(threshold, output, noise);
    if (floats.verdict == VERDICT_FAILED || output->unequal == 0)
        return floats;
    Judgement integers = judge_integers(threshold, output, noise);
    return integers.verdict >= floats.verdict ? integers : floats;
}

Judgement judge_output(const Threshold *threshold, const OutputFigures *output,
                       const OutputFigures *noise)
{
    Judgement made = judge_figures(threshold, output, noise);

    return made.verdict != VERDICT_PASSED && output->random
               ? judgement(VERDICT_INCONCLUSIVE, "",
                           "is random: the original differs from run to run")
               : made;
}
