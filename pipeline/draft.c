#include "pipeline/draft.h"

#include "pipeline/release.h"

static bool optimize(const ModelRun *run, double excerpt, const Progress *progress, Draft *draft)
{
    ProgressRelay relay = {.progress = progress};
    OnnxfuseJob job = pipeline_job(run->pipeline, run->input, &relay);
    OnnxfuseError error;

    job.output = draft->path.text;
    job.options = draft->options;
    job.data_files = run->pipeline->data_names.at;
    job.n_data_files = run->pipeline->data_names.count;
    OnnxfuseOrder order = {&draft->plan, excerpt, run->pipeline->shared};
    return onnxfuse_optimize_by_plan(&job, order, &draft->outcome, &error) == ONNXFUSE_OK ||
           pipeline_job_failed(&relay, &error, run->problem);
}

static Release release_of(const ModelRun *run, const Draft *draft)
{
    return (Release){.settings = run->pipeline->settings,
                     .draft = draft->path.text,
                     .has_data = draft->outcome.external_data && !run->pipeline->shared,
                     .output = run->output,
                     .original = run->input,
                     .problem = run->problem};
}

bool draft_check_output(const ModelRun *run, const Draft *draft)
{
    Release release = release_of(run, draft);

    return release_check(&release);
}

bool model_run_open(ModelRun *run)
{
    run->baseline = (Baseline){run->pipeline->settings, run->input, run->pipeline->samples,
                               .scratch = run->scratch.text};
    return draft_check_output(run, &(Draft){0}) &&
           (files_make_scratch(path_folder(run->output).text, &run->scratch) ||
            FAIL_ERRNO(run->problem, "cannot write '%s'", run->output));
}

void model_run_close(ModelRun *run)
{
    baseline_free(&run->baseline);
    json_decref(run->held_back);
    files_remove_tree(run->scratch.text);
}

DraftOrder draft_variant(const Draft *draft, const Choice *changes, size_t n_changes)
{
    return (DraftOrder){draft->options, &draft->plan, changes, n_changes, .excerpt = 0};
}

bool draft_make(ModelRun *run, DraftOrder order, const Progress *progress, Draft *draft)
{
    /* It has the result's name, by which it refers to its external data. */
    *draft = (Draft){.options = order.options,
                     .path = path_format("%s/draft-%u/%s", run->scratch.text, run->drafts++,
                                         path_name(run->output))};
    if (!plan_derive(&draft->plan, order.base, order.changes, order.n_changes))
        return FAIL_MEMORY(run->problem);
    if (!files_make_parents(draft->path.text))
        return FAIL_ERRNO(run->problem, "cannot write '%s'", run->output);
    return optimize(run, order.excerpt, progress, draft);
}

json_t *draft_options_to_json(const Draft *draft)
{
    return onnxfuse_options_spell(draft->options, &draft->plan);
}

Check draft_check(ModelRun *run, const Draft *draft, const Progress *progress)
{
    const JobSettings *settings = run->pipeline->settings;

    return (Check){.baseline = &run->baseline,
                   .result = draft->path.text,
                   .min_runtime = draft->outcome.min_runtime,
                   .options = draft->options,
                   .timed = true,
                   .times_briefly = run->pipeline->is_among_several,
                   .deadline = progress_clock() + settings->max_verify_time,
                   .progress = *progress};
}

bool draft_verify(const ModelRun *run, Draft *draft, const Check *check)
{
    verification_free(&draft->verification);
    return verify_result(check, &draft->verification, run->problem);
}

bool draft_release(const ModelRun *run, const Draft *draft)
{
    Release release = release_of(run, draft);

    return release_model(&release);
}

void draft_discard(Draft *draft)
{
    if (*draft->path.text)
        files_remove_tree(path_folder(draft->path.text).text);
    plan_free(&draft->plan);
    onnxfuse_outcome_free(&draft->outcome);
    verification_free(&draft->verification);
    *draft = (Draft){0};
}

void draft_replace(Draft *draft, Draft *better)
{
    draft_discard(draft);
    *draft = *better;
    *better = (Draft){0};
}
