/* A check of a result against its original, and the children that it sends out. */
#ifndef PIPELINE_RUNNER_CHECK_H
#define PIPELINE_RUNNER_CHECK_H

#include "pipeline/runner/chain.h"
#include "pipeline/runner/child.h"
#include "pipeline/runner/findings.h"
#include "pipeline/settings.h"
#include "support/files.h"
#include "support/problem.h"
#include "support/progress.h"

/* The original, and what checks have found out about it, so that the next need not. */
typedef struct {
    const JobSettings *settings;
    const char *original;
    const json_t *samples; /* the user's inputs, as in pipeline/samples/find.h */
    const char *scratch;   /* for copies of models; no child can write there */

    bool probed, stands_in;  /* the CPU, for a GPU */
    json_t *sets, *refusals; /* of the first check that ran any; later ones try only its sets */
    Findings *noise;         /* of TASK_NOISE */
} Baseline;

void baseline_free(Baseline *baseline);

typedef struct {
    Baseline *baseline;
    const char *result;
    const Chain *chain;      /* where set, it is run in place of the original and the result */
    const char *min_runtime; /* the result's; NULL or "" where that is unknown */
    const OnnxfuseOptions *options;
    bool timed, times_briefly;
    double deadline; /* on progress_clock() */
    Progress progress;
} Check;

/* Has a child run two models. Where the CPU stands in for a GPU it runs spelled-out copies. NULL
 * means that the job itself must end. */
Findings *check_run(const Check *check, Task task, const char *first, const char *second,
                    Problem *problem);

/* chain.c: the same for the check's chain. TASK_NOISE runs nudged copies as its results. */
Findings *check_run_chain(const Check *check, Task task, Problem *problem);

/* Sets `stands_in` of the check's baseline. False only where the job itself must end. */
bool check_find_provider(const Check *check, Problem *problem);

/* A job of the core under the check's limits, with no options. */
OnnxfuseJob check_job(const Check *check, const char *input, const char *output);

/* Runs a child on this request, which is NULL where making it ran out of memory. */
Findings *check_send(const Check *check, json_t *request, uint64_t model_bytes, Problem *problem);

#endif
