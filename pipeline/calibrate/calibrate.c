#include "pipeline/calibrate/calibrate.h"

#include "pipeline/calibrate/data_free.h"
#include "pipeline/calibrate/spans.h"
#include "pipeline/options.h"
#include "pipeline/samples/distinct.h"
#include "pipeline/samples/find.h"
#include "pipeline/search/race.h"

#include <math.h>
#include <stdarg.h>
#include <string.h>

enum { HELD_ONE_IN = 4, INT8_TRIALS = 2, INT4_TRIALS = 6 };

#define BEYOND_DATA_FREE 1.5 /* a speed-up that needs no race against int8 without data */

/* On the progress bar. */
#define MEASURED 0.35
#define COMPARED 0.7
#define WITHOUT_REPAIR 0.25 /* all of that, where a repair may follow */

typedef struct {
    ModelRun *run;
    Search search; /* with no budget but that of each check */
    Measurement measurement;
    json_t *fitted, *trials; /* samples, as in samples/find.h */
    bool is_equalized;
    Calibrated *outcome;
} Calibration;

/* Always true: the job goes on. */
PRINTF_LIKE(3, 4)
static bool give_up(Calibration *calibration, Draft *draft, const char *format, ...)
{
    char cause[1000];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    calibration->outcome->warning = text_to_json(PATH("the result is not calibrated: %s", cause));
    draft_discard(draft);
    return true;
}

static size_t count_sets(const Calibration *calibration, const json_t *samples)
{
    return json_array_size(samples_sets(samples, calibration->run->input));
}

/* Each fourth is held back, and of fewer the last. */
static bool split_samples(Calibration *calibration)
{
    ModelRun *run = calibration->run;
    Progress reading = progress_part(&calibration->search.whole, 0, 0);
    ProgressRelay relay = {.progress = &reading};
    OnnxfuseJob job = pipeline_job(run->pipeline, run->input, &relay);
    job.options = run->options;
    json_auto_t *sets = samples_distinct(&job, samples_sets(run->pipeline->samples, run->input));
    size_t count = json_array_size(sets), period = count < HELD_ONE_IN ? count : HELD_ONE_IN;
    bool ok = sets != NULL;

    if (ok && count < 2)
        return FAIL(run->problem, PROBLEM_INVALID_OPTION,
                    "calibrate=on needs at least two real samples that differ, and has %zu; random "
                    "inputs would mislead it. Save four or more as .npz files, one in each, "
                    "and give them with --feeds or in the upload",
                    count);
    run->baseline.samples = run->held_back = json_object();
    for (size_t i = 0; ok && i < count; i++)
        ok = samples_add((i + 1) % period ? calibration->fitted : run->held_back, run->input,
                         json_array_get(sets, i));
    return ok || FAIL_MEMORY(run->problem);
}

/* From the first to the last, which are likely to differ most. */
static bool choose_trials(Calibration *calibration)
{
    const ModelRun *run = calibration->run;
    const json_t *sets = samples_sets(calibration->fitted, run->input);
    size_t last = json_array_size(sets) - 1;
    size_t most = calibration->measurement.matrices ? INT4_TRIALS : INT8_TRIALS;
    size_t gaps = last < most ? last : most - 1;
    bool ok = true;

    calibration->measurement.trials = (Baseline){run->pipeline->settings, run->input,
                                                 calibration->trials, .scratch = run->scratch.text};
    for (size_t i = 0; ok && i <= gaps; i++)
        ok = samples_add(calibration->trials, run->input,
                         json_array_get(sets, i ? i * last / gaps : 0));
    return ok || FAIL_MEMORY(run->problem);
}

/* A sample that is left out in silence would leave the ranges too narrow. */
static bool need_all_samples(const ModelRun *run, json_t *refusals)
{
    const char *label = json_object_iter_key(json_object_iter(refusals));

    return !label || FAIL(run->problem, PROBLEM_INVALID_OPTION,
                          "calibrate=on cannot use the sample '%.200s': %.600s", label,
                          text_member(refusals, label));
}

static bool measure(Calibration *calibration)
{
    ModelRun *run = calibration->run;
    Progress progress = progress_part(&calibration->search.whole, 0, MEASURED);

    if (!split_samples(calibration) ||
        !measurement_take(&calibration->measurement, run, calibration->fitted, &progress))
        return false;

    const Findings *findings = calibration->measurement.findings;
    if (*findings_cause(findings))
        return FAIL(run->problem, PROBLEM_NOT_VERIFIED, "calibration failed: %s",
                    findings_cause(findings));
    calibration->search.done = MEASURED;
    return need_all_samples(run, findings->refusals) && choose_trials(calibration);
}

/* With equalized channels or without, whichever is closer to the original. */
static void make_closest(Calibration *calibration, Draft *draft)
{
    Measurement *measurement = &calibration->measurement;
    Search *search = &calibration->search;
    DraftOrder order = {calibration->run->options, .base = &measurement->plain};
    Draft equalized;

    if (!measurement->equalizing.count) {
        if (!search_make(search, order, draft))
            draft_discard(draft);
        return;
    }
    double plain_distance = measure_draft(measurement, search, order, draft);
    order.changes = measurement->equalizing.at;
    order.n_changes = measurement->equalizing.count;
    search->done = (MEASURED + COMPARED) / 2;
    calibration->is_equalized =
        measure_draft(measurement, search, order, &equalized) < plain_distance;
    if (calibration->is_equalized)
        draft_replace(draft, &equalized);
    draft_discard(&equalized);
}

static bool verify(const Calibration *calibration, Draft *draft, const Progress *progress)
{
    ModelRun *run = calibration->run;
    Check check = draft_check(run, draft, progress);

    if (!draft_verify(run, draft, &check))
        return false;
    const Findings *findings = draft->verification.findings;
    return findings->given_ran == findings->given || *findings->fault ||
           need_all_samples(run, findings->refusals);
}

static bool loses_race(Calibration *calibration, const Draft *draft)
{
    const Plan *own = onnxfuse_options_plan(calibration->run->options);
    const Timing *latency = verification_latency(&draft->verification);
    Draft data_free;
    Score score = {0};

    if (!latency || latency->speedup_low > BEYOND_DATA_FREE ||
        plan_has(own, CHOICE_FORCE, CALIBRATED_RULE))
        return false;
    calibration->search.done = 1;
    if (search_passes(&calibration->search, (DraftOrder){draft->options, .base = own}, &data_free))
        score = race(&calibration->search, draft, &data_free);
    draft_discard(&data_free);
    json_decref(score.sets);
    return score.wins;
}

static bool check_and_repair(Calibration *calibration, Draft *draft, const Progress *whole,
                             Repaired *repaired)
{
    ModelRun *run = calibration->run;
    Progress verifying = progress_part(&calibration->search.whole, COMPARED, 1);
    Progress repairing = progress_part(whole, WITHOUT_REPAIR, 1), end = progress_part(whole, 1, 1);

    if (!verify(calibration, draft, &verifying))
        return false;
    if (!option_is(run->options, "repair", "on") || !spans_are_needed(draft))
        return true;
    calibration->search.whole.start = end.start;
    calibration->search.whole.span = 0;
    return repair_spans(run, &calibration->measurement, draft, &repairing, repaired) &&
           (!repaired->description || verify(calibration, draft, &end));
}

static bool has_calibrated_layers(const Draft *draft)
{
    for (size_t i = 0; i < draft->outcome.n_rules; i++)
        if (strcmp(draft->outcome.rules[i].name, CALIBRATED_RULE) == 0)
            return draft->outcome.rules[i].count > 0;
    return false;
}

static bool calibrate_int8(Calibration *calibration, Draft *draft, const Progress *whole,
                           Repaired *repaired)
{
    const ModelRun *run = calibration->run;
    const Search *search = &calibration->search;
    Progress surveying = progress_part(&search->whole, 0, 0);

    if (!measurement_survey(&calibration->measurement, run, &surveying))
        return false;
    if (!json_array_size(calibration->measurement.layers))
        return give_up(calibration, draft, "no convolutions of this model would gain by it");
    if (!measure(calibration))
        return false;
    make_closest(calibration, draft);
    if (search->broken || search->ran_out || !draft_exists(draft))
        return false;
    if (!has_calibrated_layers(draft))
        return give_up(calibration, draft,
                       "no layer could take it; each needs opset 10, and samples that give its "
                       "images a range");
    if (!check_and_repair(calibration, draft, whole, repaired))
        return false;
    if (draft->verification.verdict != VERDICT_PASSED)
        return give_up(calibration, draft, "with calibration, %.800s%s", draft->verification.detail,
                       option_is(run->options, "repair", "on") ? "" : "; try repair=on");
    if (loses_race(calibration, draft))
        return give_up(calibration, draft, "it is faster without calibration on this machine");
    return !search->broken && !search->ran_out;
}

static bool try_int4(Calibration *calibration, DraftOrder order, const Progress *progress,
                     Draft *draft, double *error)
{
    Progress making = progress_part(progress, 0, 0);

    return draft_make(calibration->run, order, &making, draft) &&
           measure_error(calibration->run, &calibration->measurement.trials, draft->path.text,
                         progress, error);
}

/* Neither ranking of the matrices for 8 bits, by the samples or without them, suits every model. */
static bool make_closest_int4(Calibration *calibration, Draft *draft)
{
    const Measurement *measurement = &calibration->measurement;
    const double halfway = (MEASURED + COMPARED) / 2;
    Progress first = progress_part(&calibration->search.whole, MEASURED, halfway);
    Progress second = progress_part(&calibration->search.whole, halfway, COMPARED);
    DraftOrder plain = {calibration->run->options, .base = &measurement->plain}, changed = plain;
    Draft ranked = {0};
    double plain_error, ranked_error;

    changed.changes = measurement->ranking.at;
    changed.n_changes = measurement->ranking.count;
    bool ok = try_int4(calibration, plain, &first, draft, &plain_error) &&
              try_int4(calibration, changed, &second, &ranked, &ranked_error);
    if (ok && ranked_error < plain_error)
        draft_replace(draft, &ranked);
    draft_discard(&ranked);
    return ok;
}

/* A result that is closer than the one without data is also the better one to repair. */
static bool judge_int4(Calibration *calibration, Draft *draft)
{
    ModelRun *run = calibration->run;
    const double halfway = (COMPARED + 1) / 2;
    Progress verifying = progress_part(&calibration->search.whole, COMPARED, halfway);
    Progress comparing = progress_part(&calibration->search.whole, halfway, 1);
    double data_free_error;

    if (!verify(calibration, draft, &verifying))
        return false;
    Verdict verdict = draft->verification.verdict;
    if (verdict != VERDICT_PASSED &&
        !(verdict == VERDICT_FAILED && option_is(run->options, "repair", "on")))
        return give_up(calibration, draft, "with calibration, %.800s", draft->verification.detail);
    if (!measure_error(run, &run->baseline, calibration->measurement.data_free.text, &comparing,
                       &data_free_error))
        return false;
    return findings_error(draft->verification.findings) < data_free_error ||
           give_up(calibration, draft,
                   "on the held-back samples, it is no closer to the original than "
                   "int4 without data; give more samples, or longer ones");
}

static bool calibrate_int4(Calibration *calibration, Draft *draft)
{
    ModelRun *run = calibration->run;
    Measurement *measurement = &calibration->measurement;
    Progress surveying = progress_part(&calibration->search.whole, 0, 0);

    if (run->pipeline->shares_weights)
        return give_up(calibration, draft,
                       "it shares its weights with other models, which would each need a copy");
    if (run->pipeline->is_among_several && !count_sets(calibration, run->pipeline->samples))
        return give_up(calibration, draft, "no sample is for this model");
    if (!data_free_survey(measurement, run, &surveying))
        return false;
    if (!json_object_size(measurement->matrices))
        return give_up(calibration, draft, "no MatMul of this model gets weights in blocks");
    if (!measure(calibration))
        return false;
    if (measurement->plain.count == onnxfuse_options_plan(run->options)->count)
        return give_up(calibration, draft,
                       "the samples showed no input of a MatMul; those in loops are not measured");
    return make_closest_int4(calibration, draft) && judge_int4(calibration, draft);
}

static json_t *describe(const Calibration *calibration, const Draft *draft)
{
    bool is_used = draft_exists(draft);

    return json_pack("{sb sO* sI sI sb}", "calibrated", is_used, "detail",
                     calibration->outcome->warning, "samples",
                     (json_int_t)count_sets(calibration, calibration->fitted), "held_back",
                     (json_int_t)count_sets(calibration, calibration->run->held_back), "equalized",
                     is_used && calibration->is_equalized);
}

bool calibrate_draft(ModelRun *run, Draft *draft, const Progress *progress, Calibrated *calibrated,
                     Repaired *repaired)
{
    Progress first =
        progress_part(progress, 0, option_is(run->options, "repair", "on") ? WITHOUT_REPAIR : 1);
    json_auto_t *fitted = json_object(), *trials = json_object();
    Calibration calibration = {run, search_begin(run, "calibrate", INFINITY, &first),
                               .fitted = fitted, .trials = trials, .outcome = calibrated};

    bool ok = option_is(run->options, "precision", "int4")
                  ? calibrate_int4(&calibration, draft)
                  : calibrate_int8(&calibration, draft, progress, repaired);
    calibrated->description = describe(&calibration, draft);
    calibrated->n_samples = count_sets(&calibration, fitted);
    if (!draft_exists(draft)) {
        json_decref(repaired->description);
        *repaired = (Repaired){0};
    }
    measurement_free(&calibration.measurement);
    return ok;
}
