/* The one way from a model to its result, for the command line, jobs and webhooks:
 *
 *   pipeline.c  a file or a folder
 *   folder.c    each model of a folder, and the files beside them
 *   program.c   what those models read of one another; links.c finds it, and chains.c verifies it
 *   bits.c      the bits of the weights that they have in common
 *   storage.c   the data files that they share
 *   sequence.c  one model: optimize, verify, and then repair, blame or tune
 *   draft.c     the one call into the optimizer, which each of those steps uses
 *   release.c   the move from a draft to the output */
#ifndef PIPELINE_PIPELINE_H
#define PIPELINE_PIPELINE_H

#include "pipeline/data_names.h"
#include "pipeline/settings.h"
#include "request/shared_data.h"
#include "support/problem.h"
#include "support/progress.h"

typedef struct {
    const JobSettings *settings;
    const json_t *options; /* as in model/options.h */
    Progress progress;
    const char *feeds;    /* the folder of the user's inputs; NULL for each model's own */
    DataNames data_names; /* of one model's result */
    SharedData *shared;   /* where the files of those names are, if other results use them too */
} Pipeline;

/* `input` is a model, or an export folder, for which `output` is a folder that the caller removes
 * on failure. The caller frees result->report, which is there too where verification refused a
 * model. Only a result that replaces its input is synced to disk. */
bool pipeline_run(const Pipeline *pipeline, const char *input, const char *output,
                  OnnxfuseResult *result, Problem *problem);

/* Whether the results are run beside their originals. */
bool pipeline_verifies(const Pipeline *pipeline);

/* Whether verification refused the result, so that there is a report on it. */
static inline bool pipeline_refused(const Problem *problem)
{
    return problem->code == PROBLEM_VERIFICATION_FAILED || problem->code == PROBLEM_NOT_VERIFIED;
}

#endif
