#include "pipeline/verification.h"

#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#define CLEARLY_SLOWER 0.95 /* even the high end of the speed-up is below it */

enum { MAX_CLAUSE = 1000 };

void verification_free(Verification *verification)
{
    findings_free(verification->findings);
    json_decref(verification->refusals);
    free(verification->outputs);
    *verification = (Verification){0};
}

static void add_clause(Verification *verification, const char *format, va_list arguments)
{
    char clause[MAX_CLAUSE];

    vsnprintf(clause, sizeof clause, format, arguments);
    text_append(verification->detail, sizeof verification->detail, "%s%s",
                *verification->detail ? "; " : "", clause);
}

void verification_conclude(Verification *verification, Verdict verdict, const char *format, ...)
{
    va_list arguments;

    verification->verdict = verdict;
    *verification->detail = '\0';
    va_start(arguments, format);
    add_clause(verification, format, arguments);
    va_end(arguments);
}

void verification_remark(Verification *verification, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    add_clause(verification, format, arguments);
    va_end(arguments);
}

const Timing *verification_latency(const Verification *verification)
{
    return verification->findings->n_timings ? verification->findings->timings : NULL;
}

const Timing *verification_greater_gain(const Verification *verification)
{
    const Findings *findings = verification->findings;
    const Timing *fastest = NULL;

    for (size_t i = 1; i < findings->n_timings; i++) {
        const Timing *timing = &findings->timings[i];
        if (timing->speedup_low > findings->timings[0].speedup_high &&
            (!fastest || timing->speedup > fastest->speedup))
            fastest = timing;
    }
    return fastest;
}

const Timing *verification_slowdown(const Verification *verification)
{
    const Findings *findings = verification->findings;
    const Timing *slowest = NULL;

    for (size_t i = 0; i < findings->n_timings; i++)
        if (findings->timings[i].speedup_high < (slowest ? slowest->speedup_high : CLEARLY_SLOWER))
            slowest = &findings->timings[i];
    return slowest;
}

Refusal verification_refusal(const Verification *verification)
{
    void *first = json_object_iter(verification->refusals);
    const char *label = first ? json_object_iter_key(first) : "";

    return (Refusal){label, text_member(verification->refusals, label)};
}

/* The given sets are tried before any made one. */
json_t *verification_misfit(const Verification *verification)
{
    const Findings *findings = verification->findings;
    Refusal first = verification_refusal(verification);

    if (!*first.label || findings->given_ran >= findings->given)
        return NULL;
    return json_sprintf(
        "%s (%s: %s)",
        findings->given_ran
            ? "some of the given inputs did not fit the original, and were left out"
            : "the given inputs did not fit the original, so random ones were tried",
        first.label, first.cause);
}

/* Takes over `value`, and leaves the member out where that is NULL. */
static void put(json_t *object, const char *key, json_t *value)
{
    json_object_set_new(object, key, value);
}

static json_t *text_if_any(const char *text)
{
    return *text ? text_to_json(text) : NULL;
}

static json_t *output_to_json(const JudgedOutput *output)
{
    const OutputFigures *figures = output->figures;
    json_t *entry =
        json_pack("{ss ss}", "name", figures->name, "status", verdict_name(output->verdict));

    if (figures->measured) {
        put(entry, "elements", json_integer(figures->elements));
        put(entry, "max_error", json_real(figures->max_error));
        put(entry, "relative_error", json_real(figures->relative_error));
        put(entry, "cosine", json_real(figures->cosine));
        put(entry, "cosine_distance", json_real(figures->cosine_distance));
    }
    if (figures->logit_rows) {
        put(entry, "kl", json_real(figures->kl));
        put(entry, "top_agreement", json_real(figures->top_agreement));
    }
    put(entry, "unequal", figures->unequal ? json_integer(figures->unequal) : NULL);
    put(entry, "unmatched", figures->strays > 0 ? json_real(figures->strays) : NULL);
    put(entry, "worst_inputs", text_if_any(output->worst_inputs));
    put(entry, "noise", output->has_noise ? json_real(output->noise) : NULL);
    return entry;
}

static void put_circumstances(json_t *object, const Verification *verification)
{
    const Findings *findings = verification->findings;

    put(object, "runtime", text_if_any(findings->runtime));
    put(object, "provider", text_if_any(findings->provider));
    put(object, "adapter", text_if_any(findings->adapter));
    put(object, "library_loads", findings->library_fails ? json_false() : NULL);
    put(object, "confinement", json_incref(findings->confinement));
    put(object, "inputs", json_incref(findings->sets));
    put(object, "spelled_out", findings->stood_in ? json_integer(findings->spelled_out) : NULL);
    if (json_object_size(verification->refusals))
        put(object, "refused_inputs", json_incref(verification->refusals));
    if (json_array_size(findings->unreached))
        put(object, "unreached", json_incref(findings->unreached));
    if (findings->coarsest)
        put(object, "threshold", threshold_to_json(&verification->threshold));
}

static void put_outputs(json_t *object, const Verification *verification)
{
    const JudgedOutput *worst = verification->worst;
    json_t *entries = json_array();

    for (size_t i = 0; i < verification->findings->n_outputs; i++)
        json_array_append_new(entries, output_to_json(&verification->outputs[i]));
    put(object, "outputs", entries);
    if (worst)
        put(object, "worst",
            json_pack("{ss ss so*}", "output", worst->figures->name, "inputs", worst->worst_inputs,
                      "excess",
                      verification->excess < DBL_MAX ? json_real(verification->excess) : NULL));
}

static json_t *shapes_of(const Findings *findings, const char *label)
{
    for (size_t i = 0; i < json_array_size(findings->sets); i++)
        if (strcmp(text_member(json_array_get(findings->sets, i), "label"), label) == 0)
            return json_incref(json_object_get(json_array_get(findings->sets, i), "shapes"));
    return NULL;
}

static json_t *latency_to_json(const Verification *verification)
{
    json_t *latency = timing_to_json(verification_latency(verification));

    put(latency, "shapes",
        shapes_of(verification->findings, verification_latency(verification)->inputs));
    put(latency, "sets", findings_timings_json(verification->findings));
    put(latency, "slower", json_boolean(verification_slowdown(verification)));
    return latency;
}

json_t *verification_to_json(const Verification *verification)
{
    json_t *object = json_pack("{ss so}", "status", verdict_name(verification->verdict), "detail",
                               text_to_json(verification->detail));

    put_circumstances(object, verification);
    if (verification->outputs)
        put_outputs(object, verification);
    if (verification_latency(verification))
        put(object, "latency", latency_to_json(verification));
    if (verification->findings->n_operators)
        put(object, "profile", findings_profile_json(verification->findings));
    put(object, "hint", text_if_any(verification->hint));
    if (*verification->culprit_rule.text)
        put(object, "culprit", json_pack("{ss}", "rule", verification->culprit_rule.text));
    if (*verification->culprit_precision.text)
        put(object, "culprit",
            json_pack("{ss}", "precision", verification->culprit_precision.text));
    if (verification->was_blamed)
        put(object, "search", search_cost_to_json(&verification->blame_cost));
    return object;
}

json_t *search_cost_to_json(const SearchCost *cost)
{
    return json_pack("{si sf sf sb}", "trials", (int)cost->trials, "seconds",
                     round(cost->seconds * 10) / 10, "budget_seconds", cost->budget, "ran_out",
                     cost->ran_out);
}
