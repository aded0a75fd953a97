/* The JSON report and its one-line summary. */
#ifndef API_REPORT_H
#define API_REPORT_H

#include "api/outcome.h"
#include "api/plan_file.h"
#include "rewrite/outcome.h"

typedef struct {
    const char *op;
    uint64_t count;
} OpCount;

typedef struct {
    uint64_t nodes, bytes;
    VEC(OpCount *) ops; /* by name */
} Census;

/* Counts the nodes in the model's proto, those of its subgraphs and functions included. */
Census census_take(const Model *model, uint64_t bytes);

typedef struct {
    const Model *model;
    const OnnxfuseOptions *options;
    Fingerprint fingerprint;
    Census before, after;
    Outcome outcome;
    Release min_runtime;
    double load_seconds, optimize_seconds, write_seconds;
} Report;

typedef struct {
    int bits;
    uint64_t bytes;
} StoredSize;

StoredSize matrix_stored_size(const ListedMatrix *matrix);

/* NULL means that memory ran out. `warnings` is set to the document's array of them. */
struct json_t *report_json(const Report *report, struct json_t **warnings);

struct json_t *hint_json(const Hint *hint);

void report_summary(const Report *report, char *line, size_t size);

/* ports.c: the inputs and outputs that have one row for all beams of a source. */
size_t count_shared_rows(const Model *model);

/* outcome.c: free `outcome` also where this fails the job. */
void report_to_outcome(const Report *report, OnnxfuseOutcome *outcome);

#endif
