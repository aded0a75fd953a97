/* The JSON report and its one-line summary. */
#ifndef API_REPORT_H
#define API_REPORT_H

#include "api/options.h"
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
    Census before, after;
    Outcome outcome;
    Release min_runtime;
    double load_seconds, optimize_seconds, write_seconds;
} Report;

/* Never fails the job, as it holds memory outside the arena: NULL means that memory ran out. */
char *report_json(const Report *report);

void report_summary(const Report *report, char *line, size_t size);

#endif
