/* A result that waits in a folder of its own until it is whole, and verification lets it out. */
#ifndef PIPELINE_DRAFT_H
#define PIPELINE_DRAFT_H

#include "pipeline/pipeline.h"
#include "pipeline/verify.h"
#include "support/files.h"

/* What the drafts of one model share. */
typedef struct {
    const Pipeline *pipeline;
    const OnnxfuseOptions *options; /* the pipeline's, parsed */
    const char *input, *output;
    Path scratch;
    Baseline baseline;
    unsigned drafts; /* made so far */
    Problem *problem;
} ModelRun;

/* A zeroed one is empty. */
typedef struct {
    json_t *options, *report;
    Path path;
    OnnxfuseResult made; /* but for its report */
} Draft;

bool model_run_open(ModelRun *run);
void model_run_close(ModelRun *run);

/* Takes over `options`. Call draft_discard whatever it returns. */
bool draft_make(ModelRun *run, json_t *options, const Progress *progress, Draft *draft);

/* The same, but leaves the report in `made`, as text for the caller to free. */
bool draft_write(ModelRun *run, json_t *options, const Progress *progress, Draft *draft);

/* A timed check of the draft against the original, within max_verify_time from now. */
Check draft_check(ModelRun *run, const Draft *draft, const Progress *progress);

/* Puts the outcome in the draft's report. False only where the job itself must end. */
bool draft_verify(const ModelRun *run, Draft *draft, const Check *check);

json_t *draft_verification(const Draft *draft);
Verdict draft_verdict(const Draft *draft);

/* Whether draft_release would refuse the output, which is worth knowing before a long check. */
bool draft_check_output(const ModelRun *run, const Draft *draft);

/* Moves the draft's files to the workshop's output. */
bool draft_release(const ModelRun *run, const Draft *draft);

void draft_discard(Draft *draft);

/* Discards `draft`, and moves `better` into its place. */
void draft_replace(Draft *draft, Draft *better);

#endif
