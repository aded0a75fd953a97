#include "weights/block_fit.h"

#include <float.h>

#include "base/job.h"
#include "weights/lanes.h"

#define TOP_NIBBLE 15.0F
#define LEAST_RANGE (256 * FLT_MIN) /* a narrower block counts as zeros */

/* The loops over lanes are plain, so that the compiler vectorizes them at each caller's width. */
#define AT_ANY_WIDTH static inline __attribute__((always_inline))
#define FOR_LANES(lane) for (size_t(lane) = 0; (lane) < FIT_LANES; (lane)++)

/* The steps that a block's range is cut into. More than 15 give up its extremes for a finer grid.
 */
static const float step_counts[] = {14.5F, 15, 15.5F, 16, 16.5F, 17.25F};

typedef struct {
    float at[FIT_LANES];
} Lanes;

typedef struct {
    Lanes low, high; /* each includes 0 */
} Extremes;

/* A grid, and how much of the weights' energy it keeps: the more, the less the error. */
typedef struct {
    Lanes scale, zero, kept;
} Trial;

AT_ANY_WIDTH float nearest(float x)
{
    return x + ROUNDER - ROUNDER;
}

AT_ANY_WIDTH Extremes extremes_of(const BlockLanes *blocks)
{
    Extremes found = {0};
    for (size_t i = 0; i < blocks->size; i++) {
        FOR_LANES (lane) {
            found.low.at[lane] = MIN(blocks->weights[i][lane], found.low.at[lane]);
            found.high.at[lane] = MAX(blocks->weights[i][lane], found.high.at[lane]);
        }
    }
    return found;
}

/* Rounds to the grid, and then takes the scale of least squares for those codes. The errors
 * count alike, or as in `weighted`. */
AT_ANY_WIDTH Trial try_grid(const BlockLanes *units, const BlockLanes *weighted, float steps,
                            Lanes zero)
{
    Lanes lowest, highest, along = {0}, energy = {0};
    FOR_LANES (lane) {
        lowest.at[lane] = -zero.at[lane];
        highest.at[lane] = TOP_NIBBLE - zero.at[lane];
    }
    for (size_t i = 0; i < units->size; i++) {
#pragma GCC unroll 4
        FOR_LANES (lane) {
            float weight = units->weights[i][lane], code = nearest(weight * steps);
            code = MAX(code, lowest.at[lane]);
            code = MIN(code, highest.at[lane]);
            float counted = weighted ? code * weighted->importance[i][lane] : code;
            along.at[lane] += weight * counted;
            energy.at[lane] += code * counted;
        }
    }
    Trial trial = {.zero = zero};
    FOR_LANES (lane) {
        trial.scale.at[lane] = along.at[lane] / (energy.at[lane] + FLT_MIN);
        trial.kept.at[lane] = along.at[lane] * trial.scale.at[lane];
    }
    return trial;
}

AT_ANY_WIDTH void keep_better(Trial *best, const Trial *trial)
{
    FOR_LANES (lane) {
        if (trial->kept.at[lane] > best->kept.at[lane]) {
            best->scale.at[lane] = trial->scale.at[lane];
            best->zero.at[lane] = trial->zero.at[lane];
            best->kept.at[lane] = trial->kept.at[lane];
        }
    }
}

/* In units of each block's range, so that no square overflows. */
AT_ANY_WIDTH void fit_nibbles(const BlockLanes *blocks, Fit fits[FIT_LANES])
{
    Extremes extremes = extremes_of(blocks);
    Lanes range, per_range, zeros[2];
    FOR_LANES (lane) {
        range.at[lane] = MAX(extremes.high.at[lane] - extremes.low.at[lane], LEAST_RANGE);
        per_range.at[lane] = 1 / range.at[lane];
        float below = nearest(-extremes.low.at[lane] * per_range.at[lane] * TOP_NIBBLE - 0.5F);
        zeros[0].at[lane] = MIN(below, TOP_NIBBLE - 1);
        zeros[1].at[lane] = zeros[0].at[lane] + 1;
    }
    BlockLanes units;
    units.size = blocks->size;
    for (size_t i = 0; i < blocks->size; i++) {
        FOR_LANES (lane)
            units.weights[i][lane] = blocks->weights[i][lane] * per_range.at[lane];
    }
    Trial best = {0};
    for (size_t i = 0; i < COUNT_OF(step_counts); i++) {
        for (size_t k = 0; k < COUNT_OF(zeros); k++) {
            Trial trial = blocks->is_weighted ? try_grid(&units, blocks, step_counts[i], zeros[k])
                                              : try_grid(&units, NULL, step_counts[i], zeros[k]);
            keep_better(&best, &trial);
        }
    }
    FOR_LANES (lane)
        fits[lane] =
            (Fit){MAX(best.scale.at[lane] * range.at[lane], FLT_MIN), (uint8_t)best.zero.at[lane]};
}

AT_ANY_WIDTH void fit_bytes(const BlockLanes *blocks, Fit fits[FIT_LANES])
{
    Extremes extremes = extremes_of(blocks);
    FOR_LANES (lane) {
        float reach = MAX(extremes.high.at[lane], -extremes.low.at[lane]);
        fits[lane] = (Fit){MAX(reach / INT8_MAX, FLT_MIN), INT8_MAX + 1};
    }
}

AT_ANY_WIDTH void fit_any(const BlockLanes *blocks, int bits, Fit fits[FIT_LANES])
{
    if (bits == 4)
        fit_nibbles(blocks, fits);
    else
        fit_bytes(blocks, fits);
}

void block_fit_portable(const BlockLanes *blocks, int bits, Fit fits[FIT_LANES])
{
    fit_any(blocks, bits, fits);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void fit_by_eights(const BlockLanes *blocks, int bits,
                                                          Fit fits[FIT_LANES])
{
    fit_any(blocks, bits, fits);
}

__attribute__((target("avx512f"))) static void fit_by_sixteens(const BlockLanes *blocks, int bits,
                                                               Fit fits[FIT_LANES])
{
    fit_any(blocks, bits, fits);
}
#endif

void block_fit(const BlockLanes *blocks, int bits, Fit fits[FIT_LANES])
{
    void (*widest)(const BlockLanes *, int, Fit *) = block_fit_portable;
#ifdef __x86_64__
    widest = __builtin_cpu_supports("avx2") ? fit_by_eights : widest;
    widest = __builtin_cpu_supports("avx512f") ? fit_by_sixteens : widest;
#endif
    widest(blocks, bits, fits);
}

void block_round(const float *weights, size_t count, int bits, Fit fit, uint8_t *codes)
{
    const float zero = fit.zero, top = (float)((1 << bits) - 1), per_step = 1 / fit.scale;
    for (size_t first = 0; first < count; first += FIT_LANES) {
        size_t left = MIN(count - first, FIT_LANES);
        Lanes some = {0};
        uint8_t rounded[FIT_LANES];
        memcpy(some.at, weights + first, left == FIT_LANES ? sizeof some : left * sizeof *weights);
        FOR_LANES (lane) {
            float code = nearest(some.at[lane] * per_step) + zero;
            some.at[lane] = MAX(code, 0.0F);
        }
        FOR_LANES (lane)
            some.at[lane] = MIN(some.at[lane], top);
        FOR_LANES (lane)
            rounded[lane] = (uint8_t)(int32_t)some.at[lane];
        memcpy(codes + first, rounded, left);
    }
}
