/* The two conversions to float16 against each other, and against the general one of dtype.c. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "weights/dtype.h"
#include "weights/half.h"

enum { DROPPED_BITS = 13, ENDINGS = 8 };

/* Rounding turns on the top 19 bits, and on whether the rest are 0, below a half, a half or more.
 */
static void every_rounding_case_gives_the_same_bits(void **state)
{
    static const uint32_t endings[ENDINGS] = {0, 1, 0x800, 0xfff, 0x1000, 0x1001, 0x1800, 0x1fff};
    (void)state;
    for (uint32_t top = 0; top < 1U << (32 - DROPPED_BITS); top++) {
        uint32_t floats[ENDINGS];
        uint16_t fast[ENDINGS], portable[ENDINGS], general[ENDINGS];
        for (size_t i = 0; i < ENDINGS; i++)
            floats[i] = top << DROPPED_BITS | endings[i];
        floats_to_halves(fast, floats, ENDINGS);
        floats_to_halves_portable(portable, floats, ENDINGS);
        assert_memory_equal(fast, portable, sizeof fast);
        if (isnan(number_load(DT_FLOAT, floats, ENDINGS - 1)))
            continue; /* the general one keeps no payload */
        for (size_t i = 0; i < ENDINGS; i++)
            number_store(DT_FLOAT16, general, i, number_load(DT_FLOAT, floats, i));
        assert_memory_equal(general, portable, sizeof general);
    }
}

static void any_count_is_converted_at_any_alignment(void **state)
{
    enum { MAX_COUNT = 19, ONE = 0x3c00 };
    unsigned char floats[1 + MAX_COUNT * sizeof(float)];
    (void)state;
    for (size_t i = 0; i < MAX_COUNT; i++)
        number_store(DT_FLOAT, floats + 1, i, 1);
    for (size_t count = 0; count < MAX_COUNT; count++) {
        unsigned char halves[1 + MAX_COUNT * sizeof(uint16_t)] = {0};
        floats_to_halves(halves + 1, floats + 1, count);
        for (size_t i = 0; i < MAX_COUNT; i++)
            assert_int_equal(number_load(DT_UINT16, halves + 1, i), i < count ? ONE : 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_rounding_case_gives_the_same_bits),
        cmocka_unit_test(any_count_is_converted_at_any_alignment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
