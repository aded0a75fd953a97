/* Any range of mixed taps against the same sums done one by one. */
#include "tests/unit/support.h"
#include "weights/mix.h"

enum { TAPS = 3, PLANES = 4, TRIALS = 40 };

static const Tensor *random_tensor(TensorPool *pool, TensorType type)
{
    uint64_t count;
    assert_true(tensor_count_elements(type, &count));
    Number *numbers = NEW_ARRAY(pool->job, Number, count);
    for (uint64_t i = 0; i < count; i++)
        numbers[i] = random_between(0, 8) - 4;
    return tensor_from_numbers(pool, type, numbers);
}

static void any_range_is_right(Model *model)
{
    const int64_t dims[] = {131, 137, TAPS}, n_filters = dims[0] * dims[1]; /* over one band */
    const Tensor *filters = random_tensor(&model->tensors, (TensorType){DT_FLOAT, 3, dims});
    const Tensor *matrix =
        random_tensor(&model->tensors, (TensorType){DT_DOUBLE, 2, (int64_t[]){PLANES, TAPS}});
    const Tensor *mixed = tensor_mix_taps(filters, matrix);
    const float *taps = tensor_bytes(filters);
    const double *factors = tensor_bytes(matrix);
    for (int trial = 0; trial < TRIALS; trial++) {
        int64_t first = trial ? random_between(0, PLANES * n_filters - 1) : 0;
        int64_t rest = PLANES * n_filters - first, count = trial ? random_between(1, rest) : rest;
        const float *got =
            tensor_peek(mixed, (uint64_t)first * sizeof *got, (size_t)count * sizeof *got);
        for (int64_t at = first; at < first + count; at++) {
            double sum = 0;
            for (int tap = 0; tap < TAPS; tap++)
                sum += factors[at / n_filters * TAPS + tap] * taps[at % n_filters * TAPS + tap];
            assert_true(got[at - first] == sum);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {MODEL_TEST(any_range_is_right)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
