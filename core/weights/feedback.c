#include "weights/feedback.h"

#include <stdlib.h>

#include "weights/lanes.h"

#define LEAST_OWN_SHARE 0.05 /* of a channel's mean square: other inputs are never quite alike */

#define FOR_DIRECTIONS(k) for (size_t(k) = 0; (k) < FEEDBACK_DIRECTIONS; (k)++)

typedef struct Turn {
    size_t channel;
    Moments moments;
    float
        gains[FEEDBACK_DIRECTIONS]; /* from the error along each direction to the weight's shift */
} Turn;

static double own_square(const Moments *moments)
{
    double own = moments->square;
    FOR_DIRECTIONS(k)
    own -= (double)moments->shared[k] * moments->shared[k];
    return MAX(own, LEAST_OWN_SHARE * moments->square);
}

/* The loudest go first, while there are many left to make up for them. */
static int by_square(const void *left, const void *right)
{
    const Turn *a = left, *b = right;
    if (a->moments.square != b->moments.square)
        return a->moments.square > b->moments.square ? -1 : 1;
    return a->channel < b->channel ? -1 : 1;
}

/* `cost` is the quadratic form of what an error along the directions costs, after the later weights
 * have done their best. This adds the turn's weight to those, and gives its importance. */
static float plan_turn(Turn *turn, double cost[FEEDBACK_DIRECTIONS][FEEDBACK_DIRECTIONS])
{
    const float *shared = turn->moments.shared;
    double pull[FEEDBACK_DIRECTIONS] = {0}, importance = own_square(&turn->moments);
    FOR_DIRECTIONS(k)
    {
        FOR_DIRECTIONS(j)
        pull[k] += cost[k][j] * shared[j];
        importance += pull[k] * shared[k];
    }
    FOR_DIRECTIONS(k)
    {
        turn->gains[k] = (float)(pull[k] / importance);
        FOR_DIRECTIONS(j)
        cost[k][j] -= pull[k] * pull[j] / importance;
    }
    return (float)importance;
}

const Feedback *feedback_new(Job *job, const Moments *moments, size_t channels)
{
    Turn *turns = NEW_ARRAY(job, Turn, channels);
    float *importance = NEW_ARRAY(job, float, channels);
    double cost[FEEDBACK_DIRECTIONS][FEEDBACK_DIRECTIONS] = {0};
    for (size_t i = 0; i < channels; i++)
        turns[i] = (Turn){i, .moments = moments[i]};
    qsort(turns, channels, sizeof *turns, by_square);
    FOR_DIRECTIONS(k)
    cost[k][k] = 1;
    for (size_t i = channels; i--;)
        importance[turns[i].channel] = plan_turn(&turns[i], cost);
    return CLONE(job, (&(Feedback){channels, moments, importance, turns}));
}

static float error_at(BlockLine line, size_t channel, Fit fit)
{
    return (float)(line.codes[channel] - fit.zero) * fit.scale - line.weights[channel];
}

void feedback_round(const Feedback *feedback, BlockLine line)
{
    const float top = (float)((1 << line.bits) - 1);
    Floats drift[FEEDBACK_DIRECTIONS / LANES] = {0};
    for (const Turn *turn = feedback->turns; turn < feedback->turns + feedback->channels; turn++) {
        Fit fit = line.fits[(uint32_t)turn->channel / (uint32_t)line.block_size];
        Floats shift = {0};
        for (size_t i = 0; i < COUNT_OF(drift); i++)
            shift += drift[i] * lanes_load(turn->gains + i * LANES, LANES);
        float wanted = line.weights[turn->channel] - (shift[0] + shift[1] + (shift[2] + shift[3]));
        float code = wanted * (1 / fit.scale) + ((float)fit.zero + 0.5F);
        line.codes[turn->channel] = (uint8_t)(code > 0 ? MIN(code, top) : 0);
        float error = error_at(line, turn->channel, fit);
        for (size_t i = 0; i < COUNT_OF(drift); i++)
            drift[i] += error * lanes_load(turn->moments.shared + i * LANES, LANES);
    }
}

double feedback_error(const Feedback *feedback, BlockLine line)
{
    double drift[FEEDBACK_DIRECTIONS] = {0}, sum = 0;
    for (size_t i = 0; i < feedback->channels; i++) {
        double error = error_at(line, i, line.fits[i / line.block_size]);
        sum += error * error * own_square(&feedback->moments[i]);
        FOR_DIRECTIONS(k)
        drift[k] += error * feedback->moments[i].shared[k];
    }
    FOR_DIRECTIONS(k)
    sum += drift[k] * drift[k];
    return sum;
}

double feedback_energy(const Feedback *feedback, const float *weights)
{
    double sum = 0;
    for (size_t i = 0; i < feedback->channels; i++)
        sum += (double)weights[i] * weights[i] * feedback->moments[i].square;
    return sum;
}
