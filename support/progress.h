/* How long work reports on itself, and learns that it should stop. */
#ifndef SUPPORT_PROGRESS_H
#define SUPPORT_PROGRESS_H

#include "support/problem.h"

typedef struct {
    OnnxfuseProgress notify; /* false cancels; NULL for work that nothing stops */
    void *context;
    double start, span; /* the share of the whole job that this part covers */
    double deadline;    /* on progress_clock(); 0 is none */
    double time_limit;
    const char *stage; /* where set, it is shown in place of the work's own */
} Progress;

Progress progress_begin(OnnxfuseProgress notify, void *context);

/* The part of `whole` between two fractions of it. */
Progress progress_part(const Progress *whole, double from, double to);

/* Starts the clock of max_job_time, for this part and all parts later made from it. */
void progress_limit_time(Progress *progress, double seconds);

/* False, with the reason, when the work is cancelled or out of time. */
bool progress_report(const Progress *progress, const char *stage, double fraction,
                     Problem *problem);

/* Seconds on this thread's working clock, which stands still for the waits that are excused. */
double progress_clock(void);
void progress_excuse(double seconds);

/* `done` over `total`, and 0 where there is nothing to do. */
double progress_fraction(uint64_t done, uint64_t total);

#endif
