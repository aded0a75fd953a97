/* What the samples show of one image, channel by channel, in memory that does not grow with them.
 */
#ifndef PIPELINE_CALIBRATE_STATISTICS_H
#define PIPELINE_CALIBRATE_STATISTICS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { TAIL_BINS = 32 }; /* over the two octaves under the largest: no range is cut further */

/* The large magnitudes of one sign. */
typedef struct {
    float largest;
    uint32_t below; /* the bin under its lowest */
    float counts[TAIL_BINS];
} Tail;

typedef struct {
    double sum;
    Tail tails[2]; /* positive, negative */
} Channel;

/* A zeroed one is empty; the caller gives it zeroed `channels`. */
typedef struct {
    Channel *channels;
    size_t n_channels;
    double planes, positions; /* that each channel has had */
    double rounded;           /* the elements that are not 0, which every grid has */
} Statistics;

/* Takes in `count` elements: planes of `positions`, for each channel in turn. `addends` is NULL, or
 * what each is added to before a Relu. False if one is not finite. */
bool statistics_add(Statistics *statistics, const float *elements, const float *addends,
                    size_t count, size_t positions);

float channel_largest(const Channel *channel);

typedef struct {
    double low, high;
} Range;

/* The range of 256 codes with the least squared error, from rounding and from clipping together.
 * Each channel is first divided by its factor, if there are any. */
Range statistics_best_range(const Statistics *statistics, const float *factors);

#endif
