#include "pipeline/judge/judge.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>

/* An error of up to this many times the original's own noise is no sign of a fault. It passes
 * while it is at most so many times the limit; beyond that a fault could hide in it. */
#define NOISE_FACTOR 8
#define EXACT_CEILING 100
#define COARSE_CEILING 5

/* A mean's limit times these holds for each set, for each row, and for what logits stand for. */
#define SET_SLACK 10
#define ROW_SLACK 50
#define BYSTANDER_SLACK 10

enum { MAX_CRITERIA = 5, ROWS_FOR_A_SHARE = 30 };

typedef struct {
    const char *before, *after; /* the words around the figure */
    const char *worst;          /* the key of its worst set in the evidence */
    double figure, limit;
} Criterion;

typedef struct {
    Criterion at[MAX_CRITERIA]; /* the first that is zeroed ends them */
} Criteria;

static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static const json_t *evidence_of(const json_t *output)
{
    return json_object_get(output, "evidence");
}

static bool evidence_says(const json_t *output, const char *key)
{
    return json_is_true(json_object_get(evidence_of(output), key));
}

static Criterion by_distance(const json_t *output, double limit)
{
    return (Criterion){"has a cosine distance of", ", row by row", "distance",
                       number(output, "cosine_distance"), limit};
}

/* The divergence cannot tell two nearly flat distributions apart, so the distance has a say too. */
static Criteria for_logits(const Threshold *threshold, const json_t *output)
{
    const json_t *evidence = evidence_of(output);
    bool enough_rows = number(evidence, "logit_rows") >= ROWS_FOR_A_SHARE;

    return (Criteria){{
        {"has a KL divergence of", " nats", "kl", number(output, "kl"), threshold->max_kl},
        {"has a KL divergence of", " nats on one set", "kl", number(evidence, "set_kl"),
         SET_SLACK * threshold->max_kl},
        {"has another top choice in", " of its rows", "kl",
         enough_rows ? 1 - number(output, "top_agreement") : 0, 1 - threshold->min_top_agreement},
        by_distance(output, BYSTANDER_SLACK * threshold->max_distance),
    }};
}

/* Unit vectors at the largest distance allowed are sqrt(2 * limit) apart. */
static Criteria for_values(const Threshold *threshold, const json_t *output)
{
    const json_t *evidence = evidence_of(output);
    double limit = threshold->max_distance;

    return (Criteria){{
        {"is not as large as the original's, by", " of its norm", "error",
         fabs(number(evidence, "gain") - 1), sqrt(2 * limit)},
        by_distance(output, limit),
        {"has a cosine distance of", " as a whole", "error", 1 - number(output, "cosine"), limit},
        {"has a cosine distance of", " on one set", "distance", number(evidence, "set_distance"),
         SET_SLACK * limit},
        {"has a cosine distance of", " in one row", "row", number(evidence, "row_distance"),
         ROW_SLACK * limit},
    }};
}

/* A cache is judged by the logits of the steps that go on from it. */
static Criteria criteria_of(const Threshold *threshold, const json_t *output)
{
    if (threshold_is_exact(threshold))
        return (Criteria){
            {{"is off by", " of its largest value", "error",
              fmax(number(output, "relative_error"), number(evidence_of(output), "mask_error")),
              threshold->max_relative_error}}};
    if (json_object_get(output, "kl"))
        return for_logits(threshold, output);
    if (threshold->has_logits && evidence_says(output, "cache"))
        return (Criteria){{by_distance(output, BYSTANDER_SLACK * threshold->max_distance)}};
    return for_values(threshold, output);
}

PRINTF_LIKE(4, 5)
static Judgement judgement(Verdict verdict, const json_t *output, const char *worst,
                           const char *format, ...)
{
    Judgement made = {verdict, DBL_MAX,
                      text_member(json_object_get(evidence_of(output), "worst"), worst), false, ""};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(made.reason, sizeof made.reason, format, arguments);
    va_end(arguments);
    return made;
}

static Judgement apply(const Criterion *criterion, const json_t *output, double noise,
                       double ceiling)
{
    double figure = criterion->figure, limit = fmax(criterion->limit, NOISE_FACTOR * noise);
    Judgement made = judgement(VERDICT_PASSED, output, criterion->worst, "%s %.3g%s",
                               criterion->before, figure, criterion->after);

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
static Judgement judge_floats(const Threshold *threshold, const json_t *output, const json_t *noise)
{
    Criteria own = criteria_of(threshold, output), noises = criteria_of(threshold, noise);
    double ceiling = threshold_is_exact(threshold) ? EXACT_CEILING : COARSE_CEILING;
    Judgement worst = {.excess = -1};
    bool by_noise = false;

    for (size_t i = 0; i < MAX_CRITERIA && own.at[i].before && worst.verdict != VERDICT_FAILED;
         i++) {
        Judgement next = apply(&own.at[i], output, noise ? noises.at[i].figure : 0, ceiling);
        by_noise |= next.by_noise;
        worst = judgement_is_worse(&next, &worst) ? next : worst;
    }
    worst.by_noise = by_noise;
    return worst;
}

static Judgement judge_integers(const Threshold *threshold, const json_t *output,
                                const json_t *noise)
{
    const char *excuse = number(noise, "unequal") > 0
                             ? ", as it does when the original's weights and inputs move by an ulp"
                         : threshold_is_exact(threshold)
                             ? ""
                             : ", as a lower precision may at a near tie";

    return judgement(*excuse ? VERDICT_INCONCLUSIVE : VERDICT_FAILED, output, "unequal",
                     "differs in %.0f of %.0f elements%s", number(output, "unequal"),
                     number(output, "elements"), excuse);
}

static Judgement judge_figures(const Threshold *threshold, const json_t *output,
                               const json_t *noise)
{
    const char *fault = text_member(evidence_of(output), "fault");

    if (*fault && *text_member(evidence_of(noise), "fault"))
        return judgement(VERDICT_INCONCLUSIVE, output, "fault",
                         "%.100s, as happens when the original's weights and inputs move by an ulp",
                         fault);
    if (*fault)
        return judgement(VERDICT_FAILED, output, "fault", "%.100s", fault);
    if (evidence_says(output, "unreadable"))
        return judgement(VERDICT_INCONCLUSIVE, output, "", "is of a type that cannot be compared");

    Judgement floats = judge_floats(threshold, output, noise);
    return floats.verdict == VERDICT_FAILED || number(output, "unequal") == 0
               ? floats
               : judge_integers(threshold, output, noise);
}

Judgement judge_output(const Threshold *threshold, const json_t *output, const json_t *noise)
{
    Judgement made = judge_figures(threshold, output, noise);

    return made.verdict != VERDICT_PASSED && evidence_says(output, "random")
               ? judgement(VERDICT_INCONCLUSIVE, output, "",
                           "is random: the original differs from run to run")
               : made;
}
