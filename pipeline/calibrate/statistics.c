#include "pipeline/calibrate/statistics.h"

#include <math.h>
#include <string.h>

/* A magnitude's bin is its exponent and its first four binary digits. */
enum { BIN_SHIFT = 19, SIGN_SHIFT = 31 };

/* A range may end at each of so many parts of the largest magnitude, from a quarter on. */
enum { PARTS = 128, FIRST_END = PARTS / 4 };

/* Other inputs will go further than the samples did. */
#define CLIPPING_WEIGHT 2

static float middle_of(uint32_t bin)
{
    uint32_t bits = bin << BIN_SHIFT | 1U << (BIN_SHIFT - 1);
    float magnitude;

    memcpy(&magnitude, &bits, sizeof magnitude);
    return magnitude;
}

/* The bins are a ring, which turns as the largest grows. */
static void tail_add(Tail *tail, float magnitude, uint32_t bin)
{
    if (magnitude > tail->largest) {
        uint32_t below = bin > TAIL_BINS ? bin - TAIL_BINS : 0;
        for (uint32_t gone = 1; gone <= below - tail->below && gone <= TAIL_BINS; gone++)
            tail->counts[(tail->below + gone) % TAIL_BINS] = 0;
        tail->below = below;
        tail->largest = magnitude;
    }
    tail->counts[bin % TAIL_BINS]++;
}

/* Where the Relu would cut a sum off anyway, its addend may be raised for nothing. */
static float as_it_matters(float element, float addend)
{
    float harmless = addend > 0 ? -addend : 0;

    return element < harmless ? harmless : element;
}

/* Gives how many are not 0. */
static size_t add_plane(Channel *channel, const float *elements, const float *addends, size_t count)
{
    double sum = 0;
    size_t rounded = 0;

    for (size_t i = 0; i < count; i++) {
        float element = addends ? as_it_matters(elements[i], addends[i]) : elements[i];
        uint32_t bits;
        memcpy(&bits, &element, sizeof bits);
        Tail *tail = &channel->tails[bits >> SIGN_SHIFT];
        uint32_t bin = (bits & INT32_MAX) >> BIN_SHIFT;
        if (bin > tail->below)
            tail_add(tail, fabsf(element), bin);
        rounded += bin != 0;
        sum += elements[i];
    }
    channel->sum += sum;
    return rounded;
}

bool statistics_add(Statistics *statistics, const float *elements, const float *addends,
                    size_t count, size_t positions)
{
    size_t planes = 0;

    for (size_t at = 0; at < count; at += positions) {
        Channel *channel = &statistics->channels[planes++ % statistics->n_channels];
        statistics->rounded +=
            (double)add_plane(channel, elements + at, addends ? addends + at : NULL, positions);
        if (!isfinite(channel->sum))
            return false;
    }
    statistics->planes += (double)planes / (double)statistics->n_channels;
    statistics->positions += (double)count / (double)statistics->n_channels;
    return true;
}

float channel_largest(const Channel *channel)
{
    return fmaxf(channel->tails[0].largest, channel->tails[1].largest);
}

typedef struct {
    double part;               /* the size of each */
    double clipped[PARTS + 1]; /* the squared error, for each end */
} Side;

static Side side_of(const Statistics *statistics, const float *factors, int sign)
{
    double counts[PARTS + 1] = {0};
    Side side = {0};

    for (size_t c = 0; c < statistics->n_channels; c++)
        side.part = fmax(side.part, (double)statistics->channels[c].tails[sign].largest /
                                        (factors ? factors[c] : 1) / PARTS);
    for (size_t c = 0; side.part > 0 && c < statistics->n_channels; c++) {
        const Tail *tail = &statistics->channels[c].tails[sign];
        double part = side.part * (factors ? factors[c] : 1);
        for (uint32_t bin = tail->below + 1; bin <= tail->below + TAIL_BINS; bin++)
            counts[lround(fminf(middle_of(bin), tail->largest) / part)] +=
                tail->counts[bin % TAIL_BINS];
    }
    for (int end = FIRST_END; end < PARTS; end++)
        for (int beyond = end + 1; beyond <= PARTS; beyond++)
            side.clipped[end] += counts[beyond] * pow((beyond - end) * side.part, 2);
    return side;
}

Range statistics_best_range(const Statistics *statistics, const float *factors)
{
    Side above = side_of(statistics, factors, 0), below = side_of(statistics, factors, 1);
    double least = INFINITY;
    Range best = {0};

    for (int high = FIRST_END; high <= PARTS; high++) {
        for (int low = FIRST_END; low <= PARTS; low++) {
            Range range = {0 - low * below.part, high * above.part};
            double step = (range.high - range.low) / UINT8_MAX;
            double error = statistics->rounded * step * step / 12 +
                           CLIPPING_WEIGHT * (above.clipped[high] + below.clipped[low]);
            best = error < least ? range : best;
            least = fmin(error, least);
        }
    }
    return best;
}
