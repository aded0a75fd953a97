/* Reading a value, channel by channel, as another whose pairs of channels are rotated:
 *
 *     first * cos - second * sin,  second * cos + first * sin
 *
 * So it does not matter how the channels are cut apart and put together again. */
#ifndef RULES_ATTENTION_READ_ROTATION_H
#define RULES_ATTENTION_READ_ROTATION_H

#include "facts/channels.h"
#include "rewrite/rule.h"

/* The cosines or the sines: every `step`th channel from this one on, one for each pair. */
typedef struct {
    Channel first;
    int64_t step;
} Angles;

typedef struct {
    Shape rows;       /* the result's axes before its channels */
    Shape angle_rows; /* the same of the angles, which are broadcast to them */
    Channel x;        /* where the result's channels begin in it */
    int64_t width;    /* of the result */
    int64_t rotated;  /* how many of its first channels are; the others pass */
    bool interleaved; /* a pair is two neighbours, not one channel of each half */
    Angles cos, sin;
} Rotation;

/* Claims all between x and the result. */
bool rotation_read(Match *m, Value *result, Rotation *rotation);

#endif
