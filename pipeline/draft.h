/* A result that waits in a folder of its own until it is whole, and verification lets it out. */
#ifndef PIPELINE_DRAFT_H
#define PIPELINE_DRAFT_H

#include "pipeline/pipeline.h"
#include "pipeline/verify.h"
#include "support/files.h"

/* What the drafts of one model share. */
typedef struct {
    const Pipeline *pipeline;
    const OnnxfuseOptions *options; /* as pipeline_options_for gives them */
    const char *input, *output;
    Path scratch;
    Baseline baseline;
    json_t *held_back; /* the baseline's samples, where calibration has taken the others */
    unsigned drafts;   /* made so far */
    Problem *problem;
} ModelRun;

/* What a draft is made by: `base` as it is after `changes`. */
typedef struct {
    const OnnxfuseOptions
        *options; /* they must outlast the draft; their own choices count for nothing */
    const Plan *base;
    const Choice *changes;
    size_t n_changes;
    double excerpt; /* as in OnnxfuseOrder */
} DraftOrder;

/* A zeroed one is empty. */
typedef struct {
    const OnnxfuseOptions *options;
    Plan plan;
    Path path;
    OnnxfuseOutcome outcome;
    Verification verification;
} Draft;

static inline bool draft_exists(const Draft *draft)
{
    return draft->outcome.report != NULL;
}

/* For a draft like this one, but for the changes. */
DraftOrder draft_variant(const Draft *draft, const Choice *changes, size_t n_changes);

bool model_run_open(ModelRun *run);
void model_run_close(ModelRun *run);

/* Call draft_discard whatever it returns. */
bool draft_make(ModelRun *run, DraftOrder order, const Progress *progress, Draft *draft);

/* The plain options that make its bytes again, for the report. */
json_t *draft_options_to_json(const Draft *draft);

/* A timed check of the draft against the original, within max_verify_time from now. */
Check draft_check(ModelRun *run, const Draft *draft, const Progress *progress);

/* Replaces the draft's verification. False only where the job itself must end. */
bool draft_verify(const ModelRun *run, Draft *draft, const Check *check);

/* Whether draft_release would refuse the output, which is worth knowing before a long check. */
bool draft_check_output(const ModelRun *run, const Draft *draft);

/* Moves the draft's files to the run's output. */
bool draft_release(const ModelRun *run, const Draft *draft);

void draft_discard(Draft *draft);

/* Discards `draft`, and moves `better` into its place. */
void draft_replace(Draft *draft, Draft *better);

#endif
