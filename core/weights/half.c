#include "weights/half.h"

#include <stdint.h>
#include <string.h>

/* As the bits of a float32. */
#define FLOAT_INFINITY 0x7f800000U
#define ROUNDS_TO_INFINITY 0x477ff000U /* 65520 */
#define SMALLEST_NORMAL 0x38800000U    /* 2^-14 */
#define ROUNDS_TO_ZERO 0x33000000U     /* 2^-25 */

#define HALF_INFINITY 0x7c00U
#define HALF_QUIET_NAN 0x7e00U
#define DROPPED_BITS 13

static uint32_t shift_to_even(uint32_t bits, uint32_t shift)
{
    return (bits + (1U << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

static uint32_t half_magnitude(uint32_t bits)
{
    const uint32_t leading_one = 1U << 23;
    if (bits > FLOAT_INFINITY)
        return HALF_QUIET_NAN | (bits >> DROPPED_BITS & 0x3ff);
    if (bits >= ROUNDS_TO_INFINITY)
        return HALF_INFINITY;
    /* A fraction that rounds up to the next power of two carries into the exponent. */
    if (bits >= SMALLEST_NORMAL)
        return shift_to_even(bits - SMALLEST_NORMAL + leading_one, DROPPED_BITS);
    if (bits <= ROUNDS_TO_ZERO)
        return 0;
    return shift_to_even(leading_one | bits % leading_one,
                         DROPPED_BITS + SMALLEST_NORMAL / leading_one - bits / leading_one);
}

void floats_to_halves_portable(void *halves, const void *floats, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t bits;
        memcpy(&bits, (const char *)floats + i * sizeof bits, sizeof bits);
        uint16_t half = (uint16_t)((bits >> 16 & 0x8000) | half_magnitude(bits & INT32_MAX));
        memcpy((char *)halves + i * sizeof half, &half, sizeof half);
    }
}

#ifdef __x86_64__
#include <immintrin.h>

__attribute__((target("avx,f16c"))) static void convert_eights(char *halves, const char *floats,
                                                               size_t count)
{
    for (size_t i = 0; i < count; i += 8) {
        __m256 eight;
        memcpy(&eight, floats + i * sizeof(float), sizeof eight);
        __m128i rounded = _mm256_cvtps_ph(eight, _MM_FROUND_TO_NEAREST_INT);
        memcpy(halves + i * sizeof(uint16_t), &rounded, sizeof rounded);
    }
}

/* Returns how many it converted. Every processor with AVX2 has F16C, which clang cannot ask for. */
static size_t convert_in_hardware(void *halves, const void *floats, size_t count)
{
    count = __builtin_cpu_supports("avx2") ? count - count % 8 : 0;
    if (count)
        convert_eights(halves, floats, count);
    return count;
}
#else
#define convert_in_hardware(halves, floats, count) 0
#endif

void floats_to_halves(void *halves, const void *floats, size_t count)
{
    size_t done = convert_in_hardware(halves, floats, count);
    floats_to_halves_portable((char *)halves + done * sizeof(uint16_t),
                              (const char *)floats + done * sizeof(float), count - done);
}

/* In a float's place, a half's exponent and fraction are its value over 2^112, subnormals too. */
void halves_to_floats(void *floats, const void *halves, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, (const char *)halves + i * sizeof half, sizeof half);
        union {
            uint32_t bits;
            float value;
        } wide = {(half & 0x7fffU) << DROPPED_BITS};
        wide.value *= 0x1p112F;
        wide.bits |= (half & 0x8000U) << 16 | ((half & 0x7fffU) >= HALF_INFINITY) * FLOAT_INFINITY;
        memcpy((char *)floats + i * sizeof wide, &wide, sizeof wide);
    }
}
