/* Counters and histograms, in the Prometheus text format. Safe from any thread. */
#ifndef SERVER_METRICS_H
#define SERVER_METRICS_H

#include "support/text.h"

#include <stdio.h>

typedef enum {
    METRIC_REQUESTS,
    METRIC_RECEIVED_BYTES,
    METRIC_SLOW_CLIENTS,
    METRIC_JOBS,
    METRIC_JOB_SECONDS,
    METRIC_QUEUE_SECONDS,
    METRIC_FUSIONS,
    METRIC_EVENTS,
    METRIC_RECLAIMED,
    METRIC_COUNT
} Metric;

typedef struct Metrics Metrics;

Metrics *metrics_new(void);
void metrics_free(Metrics *metrics);

/* Label values are the program's own words, never a user's. Pass NULL for those it lacks. */
void metrics_add(Metrics *metrics, Metric counter, double amount, const char *first_label,
                 const char *second_label);

void metrics_observe(Metrics *metrics, Metric histogram, double seconds);

/* Prints all of the above, and the process's own figures. */
void metrics_print(Metrics *metrics, FILE *stream);

void metrics_print_gauge(FILE *stream, const char *name, const char *help, double value);

#endif
