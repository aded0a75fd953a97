#include "pipeline/runner/findings.h"

#include "pipeline/runner/reply.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static double number(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

/* 0 for anything but a count. */
static int64_t count(const json_t *object, const char *key)
{
    json_int_t value = json_integer_value(json_object_get(object, key));

    return value > 0 ? value : 0;
}

static bool flag(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* As difference_to_json writes it. */
static OutputFigures read_output(const json_t *entry)
{
    const json_t *evidence = json_object_get(entry, "evidence");
    const json_t *worst = json_object_get(evidence, "worst");
    const json_t *choices = json_object_get(entry, "choices");
    const json_t *sets = json_object_get(entry, "sets");

    return (OutputFigures){
        .name = text_member(entry, "name"),
        .fault = text_member(evidence, "fault"),
        .measured = json_object_get(entry, "elements") != NULL,
        .unreadable = flag(evidence, "unreadable"),
        .random = flag(evidence, "random"),
        .is_cache = flag(evidence, "cache"),
        .elements = count(entry, "elements"),
        .unequal = count(entry, "unequal"),
        .max_error = number(entry, "max_error"),
        .relative_error = number(entry, "relative_error"),
        .mask_error = number(evidence, "mask_error"),
        .squared_error = number(evidence, "squared_error"),
        .magnitude = number(evidence, "magnitude"),
        .median_error = number(sets, "median_error"),
        .gross_error = number(sets, "gross_error"),
        .cosine = number(entry, "cosine"),
        .gain = number(evidence, "gain"),
        .cosine_distance = number(entry, "cosine_distance"),
        .set_distance = number(evidence, "set_distance"),
        .row_distance = number(evidence, "row_distance"),
        .is_decided = flag(choices, "decided"),
        .telling = count(choices, "telling"),
        .strays = number(choices, "strays"),
        .changed = number(choices, "changed"),
        .score_gap = number(choices, "gap"),
        .logit_rows = count(evidence, "logit_rows"),
        .kl = number(entry, "kl"),
        .set_kl = number(evidence, "set_kl"),
        .top_agreement = number(entry, "top_agreement"),
        .worst = {text_member(worst, "fault"), text_member(worst, "unequal"),
                  text_member(worst, "error"), text_member(worst, "distance"),
                  text_member(worst, "row"), text_member(worst, "kl"),
                  text_member(choices, "worst_strays"), text_member(choices, "worst_gap"),
                  text_member(sets, "worst_gross")},
    };
}

static Timing read_timing(const json_t *entry)
{
    return (Timing){text_member(entry, "inputs"), number(entry, "before_ms"),
                    number(entry, "after_ms"),    number(entry, "speedup"),
                    number(entry, "speedup_low"), number(entry, "speedup_high"),
                    count(entry, "runs")};
}

static Findings read_scalars(json_t *reply)
{
    json_t *sets = json_object_get(reply, "inputs");

    return (Findings){
        .fault = text_member(reply, FAULT),
        .obstacle = text_member(reply, OBSTACLE),
        .mishap = text_member(reply, "mishap"),
        .result_alone = flag(reply, "result_alone"),
        .library_fails = json_is_false(json_object_get(reply, "library_loads")),
        .runtime = text_member(reply, "runtime"),
        .provider = text_member(reply, "provider"),
        .confinement = json_object_get(reply, "confinement"),
        .coarsest = (int32_t)count(reply, "coarsest"),
        .given = count(reply, "given"),
        .given_ran = count(reply, "given_ran"),
        .sets = sets,
        .refusals = json_object_get(reply, "refused_inputs"),
        .unreached = json_object_get(reply, "unreached"),
        .compared = json_object_get(reply, "outputs") != NULL,
        .reply = reply,
    };
}

static bool read_lists(Findings *findings)
{
    const json_t *outputs = json_object_get(findings->reply, "outputs");
    const json_t *timings = json_object_get(findings->reply, "timings");

    findings->outputs = calloc(json_array_size(outputs) + 1, sizeof *findings->outputs);
    findings->timings = calloc(json_array_size(timings) + 1, sizeof *findings->timings);
    if (!findings->outputs || !findings->timings)
        return false;
    for (size_t i = 0; i < json_array_size(outputs); i++)
        findings->outputs[findings->n_outputs++] = read_output(json_array_get(outputs, i));
    for (size_t i = 0; i < json_array_size(timings); i++)
        findings->timings[findings->n_timings++] = read_timing(json_array_get(timings, i));
    return true;
}

static double sum_of(json_t *times)
{
    double sum = 0;

    for (void *at = json_object_iter(times); at; at = json_object_iter_next(times, at))
        sum += fabs(json_number_value(json_object_iter_value(at)));
    return sum;
}

static int by_larger_time(const void *first, const void *second)
{
    const OperatorTime *a = first, *b = second;
    double excess = fmax(b->before_ms, b->after_ms) - fmax(a->before_ms, a->after_ms);

    return excess != 0 ? (excess > 0) - (excess < 0) : strcmp(a->op, b->op);
}

/* The profiler slows a run, so it gives only the shares. The timed runs give the whole. */
static bool read_profile(Findings *findings)
{
    const json_t *profile = json_object_get(findings->reply, "profile");
    json_t *before = json_array_get(profile, 0), *after = json_array_get(profile, 1);
    double all_before = sum_of(before), all_after = sum_of(after);

    if (!findings->n_timings || all_before == 0 || all_after == 0)
        return true;
    json_auto_t *ops = json_copy(before);
    if (json_object_update(ops, after) != 0 ||
        !(findings->profile = calloc(json_object_size(ops), sizeof *findings->profile)))
        return false;
    for (void *at = json_object_iter(ops); at; at = json_object_iter_next(ops, at)) {
        const char *op = json_object_iter_key(at);
        OperatorTime *entry = &findings->profile[findings->n_operators++];
        text_copy(entry->op, sizeof entry->op, op);
        onnxfuse_make_printable(entry->op);
        entry->before_ms = fabs(number(before, op)) / all_before * findings->timings->before_ms;
        entry->after_ms = fabs(number(after, op)) / all_after * findings->timings->after_ms;
    }
    qsort(findings->profile, findings->n_operators, sizeof *findings->profile, by_larger_time);
    return true;
}

Findings *findings_read(json_t *reply, Problem *problem)
{
    json_auto_t *held = reply;
    if (!held)
        return NULL;

    Findings *findings = malloc(sizeof *findings);
    if (findings)
        *findings = read_scalars(json_incref(held));
    if (findings && read_lists(findings) && read_profile(findings))
        return findings;
    findings_free(findings);
    (void)FAIL_MEMORY(problem);
    return NULL;
}

Findings *findings_of_obstacle(const char *obstacle, Problem *problem)
{
    json_t *reply = json_pack("{so}", OBSTACLE, text_to_json(obstacle));

    if (!reply)
        (void)FAIL_MEMORY(problem);
    return findings_read(reply, problem);
}

void findings_free(Findings *findings)
{
    if (!findings)
        return;
    json_decref(findings->reply);
    free(findings->outputs);
    free(findings->timings);
    free(findings->profile);
    free(findings);
}

Unreached findings_first_untried(const Findings *findings)
{
    for (size_t i = 0; i < json_array_size(findings->unreached); i++) {
        const json_t *entry = json_array_get(findings->unreached, i);
        if (flag(entry, "changed"))
            return (Unreached){text_member(entry, "node"), text_member(entry, "branch")};
    }
    return (Unreached){0};
}

json_t *timing_to_json(const Timing *timing)
{
    return json_pack("{sf sf sf sf sf sI ss}", "before_ms", timing->before_ms, "after_ms",
                     timing->after_ms, "speedup", timing->speedup, "speedup_low",
                     timing->speedup_low, "speedup_high", timing->speedup_high, "runs",
                     (json_int_t)timing->runs, "inputs", timing->inputs);
}

json_t *findings_timings_json(const Findings *findings)
{
    json_t *sets = json_array();

    for (size_t i = 0; i < findings->n_timings; i++)
        json_array_append_new(sets, timing_to_json(&findings->timings[i]));
    return sets;
}

static double rounded(double milliseconds)
{
    return round(milliseconds * 1e6) / 1e6;
}

json_t *findings_profile_json(const Findings *findings)
{
    json_t *entries = json_array();

    for (size_t i = 0; i < findings->n_operators; i++) {
        const OperatorTime *entry = &findings->profile[i];
        json_array_append_new(entries, json_pack("{ss sf sf}", "op", entry->op, "before_ms",
                                                 rounded(entry->before_ms), "after_ms",
                                                 rounded(entry->after_ms)));
    }
    return entries;
}
