#ifndef PIPELINE_JUDGE_STATISTICS_H
#define PIPELINE_JUDGE_STATISTICS_H

#include <stddef.h>

/* Sorts at least one sample, and returns the median. */
double sort_for_median(double *samples, size_t count);

/* The true median lies between the sorted samples this far from either end, 19 times in 20. With
 * fewer than six it is 0, the whole range, which is less sure. */
size_t median_margin(size_t count);

#endif
