/* Four floats at a time, in the vector extensions that GCC and Clang have on every processor. */
#ifndef WEIGHTS_LANES_H
#define WEIGHTS_LANES_H

#include <stdint.h>
#include <string.h>

#define LANES 4

/* Floats of this size are whole, so adding it rounds a small one, which is then its low bits. */
#define ROUNDER 0x1.8p23F

typedef float Floats __attribute__((vector_size(LANES * sizeof(float))));
typedef int32_t Words __attribute__((vector_size(LANES * sizeof(int32_t))));

/* Lanes beyond the `left` that remain are 0. */
static inline Floats lanes_load(const float *from, size_t left)
{
    Floats lanes = {0};
    if (left >= LANES)
        memcpy(&lanes, from, sizeof lanes);
    else
        memcpy(&lanes, from, left * sizeof *from);
    return lanes;
}

static inline void lanes_store(float *to, size_t left, Floats lanes)
{
    if (left >= LANES)
        memcpy(to, &lanes, sizeof lanes);
    else
        memcpy(to, &lanes, left * sizeof *to);
}

/* The larger of `peak` and |x|. Magnitudes order as their bits do, and so a NaN outranks all. */
static inline Floats lanes_peak(Floats peak, Floats x)
{
    Words old = (Words)peak, size = (Words)x & INT32_MAX, grows = size > old;
    return (Floats)((size & grows) | (old & ~grows));
}

/* Of lanes that lanes_peak has made. */
static inline float lanes_largest(Floats peak)
{
    peak = lanes_peak(peak, (Floats){peak[2], peak[3], peak[0], peak[1]});
    return lanes_peak(peak, (Floats){peak[1]})[0];
}

#endif
