/* Loading, storing and rounding elements; the 16-bit floats for every bit pattern. */
#include "tests/unit/support.h"

#include <math.h>
#include <string.h>

static Number value_of(DType type, unsigned bits)
{
    return number_load(type, &(uint16_t){(uint16_t)bits}, 0);
}

static unsigned bits_of(DType type, Number value)
{
    uint16_t bits;
    number_store(type, &bits, 0, value);
    return bits;
}

static void float16_has_the_values_of_ieee_754(void **state)
{
    (void)state;
    assert_true(value_of(DT_FLOAT16, 0x0001) == 0x1p-24);
    assert_true(value_of(DT_FLOAT16, 0x0400) == 0x1p-14);
    assert_true(value_of(DT_FLOAT16, 0x3C01) == 1 + 0x1p-10);
    assert_true(value_of(DT_FLOAT16, 0xFBFF) == -65504);
    assert_true(value_of(DT_FLOAT16, 0xFC00) == -INFINITY);
    assert_true(isnan(value_of(DT_FLOAT16, 0x7C01)));
}

static void bfloat16_is_the_high_half_of_float32(void **state)
{
    (void)state;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        float expected;
        memcpy(&expected, &(uint32_t){bits << 16}, sizeof expected);
        Number actual = value_of(DT_BFLOAT16, bits);
        assert_true(isnan(expected) ? isnan(actual) : actual == expected);
    }
}

static void assert_rounds_to_nearest_even(DType type, unsigned infinity)
{
    for (unsigned bits = 0; bits < infinity; bits++) {
        Number low = value_of(type, bits);
        Number gap =
            bits + 1 < infinity ? value_of(type, bits + 1) - low : low - value_of(type, bits - 1);
        Number middle = low + gap / 2;
        assert_int_equal(bits_of(type, low), bits);
        assert_int_equal(bits_of(type, -low), bits | 0x8000);
        assert_int_equal(bits_of(type, nextafterl(middle, 0)), bits);
        assert_int_equal(bits_of(type, middle), bits + bits % 2);
        assert_int_equal(bits_of(type, nextafterl(middle, INFINITY)), bits + 1);
    }
    assert_int_equal(bits_of(type, 1e300), infinity);
    assert_true(isnan(number_round(type, NAN)));
}

static void short_floats_round_to_nearest_even(void **state)
{
    (void)state;
    assert_rounds_to_nearest_even(DT_FLOAT16, 0x7C00);
    assert_rounds_to_nearest_even(DT_BFLOAT16, 0x7F80);
}

static void integers_keep_their_whole_range(void **state)
{
    (void)state;
    static const struct {
        DType type;
        Number low, high;
    } ranges[] = {{DT_INT8, INT8_MIN, INT8_MAX},    {DT_UINT8, 0, UINT8_MAX},
                  {DT_INT16, INT16_MIN, INT16_MAX}, {DT_UINT16, 0, UINT16_MAX},
                  {DT_INT32, INT32_MIN, INT32_MAX}, {DT_UINT32, 0, UINT32_MAX},
                  {DT_INT64, INT64_MIN, INT64_MAX}, {DT_UINT64, 0, UINT64_MAX}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        DType type = ranges[i].type;
        Number low = ranges[i].low, high = ranges[i].high;
        assert_true(number_round(type, low) == low && number_round(type, high) == high);
        assert_true(dtype_holds(type, low) && dtype_holds(type, high));
        assert_false(dtype_holds(type, low - 1) || dtype_holds(type, high + 1));
        assert_false(dtype_holds(type, 0.5) || dtype_holds(type, NAN));
    }
}

static void an_unknown_type_is_opaque(void **state)
{
    (void)state;
    const DType types[] = {-1, DT_UNKNOWN, DT_STRING, 1000};
    for (size_t i = 0; i < COUNT_OF(types); i++)
        assert_false(dtype_size(types[i]) || dtype_is_numeric(types[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float16_has_the_values_of_ieee_754),
        cmocka_unit_test(bfloat16_is_the_high_half_of_float32),
        cmocka_unit_test(short_floats_round_to_nearest_even),
        cmocka_unit_test(integers_keep_their_whole_range),
        cmocka_unit_test(an_unknown_type_is_opaque),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
