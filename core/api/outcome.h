/* What a job did to one model, for the program to act on. It outlasts the job. */
#ifndef API_OUTCOME_H
#define API_OUTCOME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "request/hint.h"

typedef struct {
    uint64_t nodes, bytes;
    uint64_t operators; /* a hash of how many nodes each operator has */
} ModelSize;

typedef struct {
    const char *name; /* lasts for ever */
    bool is_cleanup;
    bool gains_unseen; /* by a race */
    bool is_lossy;     /* it carries out the option `precision` */
    uint64_t count;    /* of the sites that it rewrote */
} RuleOutcome;

typedef struct {
    const char *name; /* lasts for ever */
    double seconds;   /* estimated for one site; 0 on a target without rates */
} FormOutcome;

/* Like sites of a rule that has a choice. */
typedef struct {
    const char *rule, *key, *taken;
    uint64_t n_sites;
    FormOutcome *forms; /* that were possible */
    size_t n_forms;
} GroupOutcome;

/* A weight under a lossy precision. */
typedef struct {
    const char *name;
    int bits;
    uint64_t bytes, float_bytes;
    const char **outputs; /* the values that are computed from it */
    size_t n_outputs;
} MatrixOutcome;

/* A zeroed one is empty. */
typedef struct {
    ModelSize before, after;
    bool external_data;
    size_t n_shared_rows; /* inputs and outputs that have one row for all beams of a source */
    char min_runtime[16];
    char summary[256];

    RuleOutcome *rules; /* all of them, in the order in which they run */
    GroupOutcome *groups;
    MatrixOutcome *matrices;
    Hint *hints;
    size_t n_rules, n_groups, n_matrices, n_hints;

    /* The report so far, and its array of warnings. They are only added to, and then printed. */
    struct json_t *report, *warnings;

    struct OutcomePiece *pieces; /* its memory */
} OnnxfuseOutcome;

/* Adds it to the report too. Its texts must last for ever. False when out of memory. */
bool onnxfuse_outcome_add_hint(OnnxfuseOutcome *outcome, Hint hint);

void onnxfuse_outcome_free(OnnxfuseOutcome *outcome);

#endif
