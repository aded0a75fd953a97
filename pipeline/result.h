/* What a job came to: each model's outcome, and from those the report and the summary. */
#ifndef PIPELINE_RESULT_H
#define PIPELINE_RESULT_H

#include "api/outcome.h"
#include "pipeline/judge/judge.h"
#include "pipeline/runner/findings.h"
#include "support/problem.h"

enum { SUMMARIZED_OPERATORS = 5 };

typedef struct {
    char *path; /* within the folder, and printable; "" for a file */
    OnnxfuseOutcome outcome;
    bool verified; /* without that, the rest is unset */
    Verdict verdict;
    double speedup; /* on the first set of inputs; 0 if it was not timed */
    bool is_slower, has_misfit, is_repaired;
    OperatorTime profile[SUMMARIZED_OPERATORS]; /* its top */
    size_t n_operators;
} ModelResult;

/* A zeroed one is empty. */
typedef struct {
    ModelResult *models;
    size_t n_models;
    json_t *links, *chains; /* of a folder, as its report has them */
    Verdict chain_verdict;  /* the worst among the chains */
    json_t *search;         /* the report on search.onnx, or NULL */
    Verdict search_verdict; /* if that has a verification */
    char *report; /* JSON text, or NULL. With several models: {"schema": 1, "models": [...], ...} */
    char summary[256];
} JobResult;

/* Takes over the model's outcome. `path` may be NULL. */
bool result_add(JobResult *result, const char *path, ModelResult model, Problem *problem);

/* Forgets the models that were added after the first `n_models`. */
void result_keep_first(JobResult *result, size_t n_models);

/* Writes the report and the summary, where there is any model. */
bool result_finish(JobResult *result, Problem *problem);

/* The newest of the models' min_runtime. */
const char *result_min_runtime(const JobResult *result);

void result_free(JobResult *result);

#endif
