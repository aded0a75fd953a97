#include "pipeline/judge/statistics.h"

#include <math.h>
#include <stdlib.h>

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double sort_for_median(double *samples, size_t count)
{
    qsort(samples, count, sizeof *samples, ascending);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

/* The sign test, by the normal approximation. */
size_t median_margin(size_t count)
{
    return (size_t)fmax(((double)count - 1 - 1.96 * sqrt((double)count)) / 2, 0);
}
