/* The scale and zero point under which a block of weights rounds best. */
#ifndef WEIGHTS_BLOCK_FIT_H
#define WEIGHTS_BLOCK_FIT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_BLOCK 64
#define FIT_LANES 16

/* A weight is stored as a code, and read as (code - zero) * scale. */
typedef struct {
    float scale;
    uint8_t zero;
} Fit;

/* Several blocks side by side, one in each lane. No sum crosses lanes, so a fit is the same to the
 * bit at every vector width. */
typedef struct {
    size_t size;
    float weights[MAX_BLOCK][FIT_LANES];
    bool is_weighted; /* each squared error counts by its importance */
    float importance[MAX_BLOCK][FIT_LANES];
} BlockLanes;

/* For 4 bits, the least squared error among a range of scales and zero points. For 8, where a
 * search gains nothing, the symmetric fit that just holds the largest weight. */
void block_fit(const BlockLanes *blocks, int bits, Fit fits[FIT_LANES]);

/* The same without the wider vectors that this processor may have. */
void block_fit_portable(const BlockLanes *blocks, int bits, Fit fits[FIT_LANES]);

void block_round(const float *weights, size_t count, int bits, Fit fit, uint8_t *codes);

#endif
