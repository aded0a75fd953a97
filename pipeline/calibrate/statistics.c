#include "pipeline/calibrate/statistics.h"

#include <math.h>
#include <string.h>

/* A magnitude's bin is its exponent and its first four binary digits. */
enum { BIN_SHIFT = 19, SIGN_SHIFT = 31 };

enum { LANES = 4, BLOCK = 1024 }; /* elements in a vector, and in each pass */

typedef float Floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t Words __attribute__((vector_size(LANES * sizeof(int32_t))));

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
static void tail_reach(Tail *tail, int32_t magnitude_bits)
{
    uint32_t bin = (uint32_t)magnitude_bits >> BIN_SHIFT;
    uint32_t below = bin > TAIL_BINS ? bin - TAIL_BINS : 0;
    float magnitude;

    memcpy(&magnitude, &magnitude_bits, sizeof magnitude);
    if (!bin || !(magnitude > tail->largest))
        return;
    for (uint32_t gone = 1; gone <= below - tail->below && gone <= TAIL_BINS; gone++)
        tail->counts[(tail->below + gone) % TAIL_BINS] = 0;
    tail->below = below;
    tail->largest = magnitude;
}

static Floats load(const float *from, size_t left)
{
    Floats lanes = {0};

    if (left >= LANES)
        memcpy(&lanes, from, sizeof lanes);
    else
        for (size_t lane = 0; lane < left; lane++)
            lanes[lane] = from[lane];
    return lanes;
}

static Words pick(Words is_first, Words first, Words second)
{
    return (first & is_first) | (second & ~is_first);
}

/* Where the Relu would cut a sum off anyway, its addend may be raised for nothing. */
static Words as_they_matter(Floats elements, Floats addends)
{
    Floats harmless = (Floats)((Words)-addends & (addends > 0));

    return pick(elements < harmless, (Words)harmless, (Words)elements);
}

/* Adds up the elements and widens the tails to them. Gives their bits, and how many are not 0. */
static size_t survey_block(Channel *channel, const float *elements, const float *addends,
                           size_t count, Words *bits)
{
    Words highest = {0}, lowest = {0}, nonzero = {0};
    Floats sums = {0};
    size_t rounded = 0;

    for (size_t i = 0; i < count; i += LANES) {
        Floats given = load(elements + i, count - i);
        Words own = addends ? as_they_matter(given, load(addends + i, count - i)) : (Words)given;
        Words negated = own ^ INT32_MIN; /* magnitudes order as their bits do */
        highest = pick(own > highest, own, highest);
        lowest = pick(negated > lowest, negated, lowest);
        nonzero -= (own & INT32_MAX) >> BIN_SHIFT != 0;
        sums += given / BLOCK; /* so that no finite ones overflow */
        bits[i / LANES] = own;
    }
    for (int lane = 0; lane < LANES; lane++) {
        tail_reach(&channel->tails[0], highest[lane]);
        tail_reach(&channel->tails[1], lowest[lane]);
        channel->sum += (double)sums[lane] * BLOCK;
        rounded += (size_t)nonzero[lane];
    }
    return rounded;
}

/* Which elements are in a tail cannot be foreseen, so they are gathered without a branch. */
static void count_tails(Channel *channel, const Words *bits, size_t count)
{
    uint32_t large[BLOCK];
    size_t n_large = 0;

    for (size_t i = 0; i < count; i++) {
        uint32_t own = large[n_large] = (uint32_t)bits[i / LANES][i % LANES];
        n_large += (own & INT32_MAX) >> BIN_SHIFT > channel->tails[own >> SIGN_SHIFT].below;
    }
    for (size_t i = 0; i < n_large; i++)
        channel->tails[large[i] >> SIGN_SHIFT].counts[(large[i] >> BIN_SHIFT) % TAIL_BINS]++;
}

/* Gives how many are not 0. */
static size_t add_plane(Channel *channel, const float *elements, const float *addends, size_t count)
{
    size_t rounded = 0;

    for (size_t at = 0; at < count; at += BLOCK) {
        size_t length = count - at < BLOCK ? count - at : BLOCK;
        Words bits[BLOCK / LANES];
        rounded +=
            survey_block(channel, elements + at, addends ? addends + at : NULL, length, bits);
        count_tails(channel, bits, length);
    }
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
