/* The one way from a model to its result, for the command line, jobs and webhooks:
 *
 *   pipeline.c  a file or a folder
 *   folder.c    each model of a folder, and the files beside them
 *   contents.c  which of those files is what
 *   program.c   what the models read of one another; links.c finds it, and chains.c verifies it
 *   samples/    the user's own inputs, and which model each is for
 *   bits.c      the bits of the weights that they have in common
 *   storage.c   the data files that they share
 *   merged_decoder.c  a decoder's two steps as one model, under storage=shared
 *   repeats.c   what they would save by sharing one
 *   generation.c  search.onnx, which joins them in a loop
 *   sequence.c  one model: optimize, verify, and then repair, blame or tune
 *   calibrate/  a first result that is fitted to the user's inputs
 *   draft.c     the one call into the optimizer, which each of those steps uses
 *   release.c   the move from a draft to the output
 *   result.c    the report and the summary, which are written last */
#ifndef PIPELINE_PIPELINE_H
#define PIPELINE_PIPELINE_H

#include "api/internal.h"
#include "pipeline/data_names.h"
#include "pipeline/result.h"
#include "pipeline/settings.h"
#include "support/problem.h"
#include "support/progress.h"

typedef struct {
    const JobSettings *settings;
    const json_t *options; /* as in pipeline/options.h */
    Progress progress;
    const char *feeds;     /* what --feeds names; NULL for the inputs among the models' files */
    const PlanFile *plans; /* what the option `plan` names, which the front end reads; or NULL */
    const char *path;      /* of one model, within its folder */
    bool is_among_several; /* that model is, in its folder */
    bool shares_weights;   /* with some of those, in one data file */
    DataNames data_names;  /* of one model's result */
    SharedData *shared;    /* where the files of those names are, if other results use them too */
    const json_t *samples; /* those inputs for each model, which pipeline_run finds */
} Pipeline;

/* `input` is a model, or an export folder, for which `output` is a folder that the caller removes
 * on failure. Call result_free whatever it returns: there is a report too where verification
 * refused a model. Only a result that replaces its input is synced to disk. */
bool pipeline_run(const Pipeline *pipeline, const char *input, const char *output,
                  JobResult *result, Problem *problem);

/* The parsed options for the model at `input`, with those of its plan. NULL on failure. */
OnnxfuseOptions *pipeline_options_for(const Pipeline *pipeline, const char *input,
                                      Problem *problem);

/* Whether the results are run beside their originals. */
bool pipeline_verifies(const Pipeline *pipeline);

typedef struct {
    const Progress *progress;
    Problem reason; /* for which the progress stopped the job */
} ProgressRelay;

/* A job of the core on `input`, under the pipeline's limits. */
OnnxfuseJob pipeline_job(const Pipeline *pipeline, const char *input, ProgressRelay *relay);

/* For such a job that has failed. Always false. */
bool pipeline_job_failed(const ProgressRelay *relay, const OnnxfuseError *error, Problem *problem);

/* Whether verification refused the result, so that there is a report on it. */
static inline bool pipeline_refused(const Problem *problem)
{
    return problem->code == PROBLEM_VERIFICATION_FAILED || problem->code == PROBLEM_NOT_VERIFIED;
}

#endif
