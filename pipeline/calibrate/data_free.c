#include "pipeline/calibrate/data_free.h"

#include <math.h>

typedef struct {
    Measurement *measurement;
    bool out_of_memory;
} MatMulListing;

static void list_matmul(void *context, const OnnxfuseBlockMatMul *matmul)
{
    MatMulListing *listing = context;
    json_t *matrices = listing->measurement->matrices;
    json_auto_t *input = json_string(matmul->input);

    if (!input) /* a name that is not UTF-8 cannot go to the child */
        return;
    if (!json_object_get(matrices, matmul->matrix))
        json_object_set_new(
            matrices, matmul->matrix,
            json_pack("{sI s[]}", "channels", (json_int_t)matmul->channels, "inputs"));
    json_t *inputs = json_object_get(json_object_get(matrices, matmul->matrix), "inputs");
    listing->out_of_memory |=
        json_array_append(inputs, input) != 0 ||
        json_object_set_new(listing->measurement->values, matmul->input, json_null()) != 0;
}

bool data_free_survey(Measurement *measurement, const ModelRun *run, const Progress *progress)
{
    ProgressRelay relay = {.progress = progress};
    OnnxfuseJob job = pipeline_job(run->pipeline, run->input, &relay);
    MatMulListing listing = {measurement, false};
    OnnxfuseError error;

    measurement->values = json_object();
    measurement->matrices = json_object();
    measurement->data_free = path_format("%s/data-free/result.onnx", run->scratch.text);
    job.output = measurement->data_free.text;
    job.options = run->options;
    if (!files_make_parents(job.output))
        return FAIL_ERRNO(run->problem, "cannot write '%s'", run->output);
    if (onnxfuse_survey_blocks(&job, list_matmul, &listing, &error))
        return pipeline_job_failed(&relay, &error, run->problem);
    return !listing.out_of_memory || FAIL_MEMORY(run->problem);
}

double findings_error(const Findings *findings)
{
    double sum = findings->compared && !*findings->fault ? 0 : INFINITY;

    for (size_t i = 0; i < findings->n_outputs; i++) {
        const OutputFigures *output = &findings->outputs[i];
        if (!output->is_cache && !output->random)
            sum += output->logit_rows ? output->kl : output->cosine_distance;
    }
    return sum;
}

bool measure_error(ModelRun *run, Baseline *baseline, const char *path, const Progress *progress,
                   double *error)
{
    Check check = draft_check(run, &(Draft){.options = run->options}, progress);

    check.baseline = baseline;
    check.timed = false;
    Findings *findings = check_run(&check, TASK_COMPARE, run->input, path, run->problem);
    if (!findings)
        return false;
    *error = findings_error(findings);
    findings_free(findings);
    return true;
}
