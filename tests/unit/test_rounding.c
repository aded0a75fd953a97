/* The recipes that change a matrix's basis or round it: any range of one is a part of the whole. */
#include "tests/unit/support.h"

#include <math.h>

#include "weights/basis.h"
#include "weights/block_fit.h"
#include "weights/blocks.h"
#include "weights/half.h"
#include "weights/quantize.h"

static float random_weight(void)
{
    return (float)(random_between(-1000, 1000) * random_between(1, 30)) / 1e4F;
}

static const Tensor *random_tensor(TensorPool *pool, int rank, const int64_t *dims)
{
    size_t count = (size_t)(dims[0] * (rank > 1 ? dims[1] : 1));
    float *weights = NEW_ARRAY(pool->job, float, count);
    for (size_t i = 0; i < count; i++)
        weights[i] = random_weight();
    return tensor_from_memory(pool, (TensorType){DT_FLOAT, rank, dims}, weights,
                              count * sizeof *weights);
}

/* The ranges come first, so that they do not merely repeat what the whole has left in a cache. */
static void assert_ranges_agree(const Tensor *tensor)
{
    enum { RANGES = 6 };
    size_t unit = MAX(dtype_size(tensor->type), 1), starts[RANGES], sizes[RANGES];
    int64_t count = (int64_t)(tensor->bytes / unit);
    void *parts[RANGES];
    for (size_t i = 0; i < RANGES; i++) {
        int64_t first = random_between(0, count - 1);
        starts[i] = (size_t)first * unit;
        sizes[i] = (size_t)random_between(1, count - first) * unit;
        parts[i] = job_alloc(tensor->pool->job, sizes[i], 1);
        tensor_read(tensor, starts[i], sizes[i], parts[i]);
    }
    const char *whole = tensor_bytes(tensor);
    for (size_t i = 0; i < RANGES; i++)
        assert_memory_equal(whole + starts[i], parts[i], sizes[i]);
}

static void a_basis_is_the_product_with_its_rotation(Model *model)
{
    enum { SIZE = 16, CHANNELS = 3 * SIZE, VECTORS = 23 };
    TensorPool *pool = &model->tensors;
    const Tensor *matrix = random_tensor(pool, 2, (int64_t[]){VECTORS, CHANNELS});
    Basis basis = {random_tensor(pool, 1, &matrix->dims[1]),
                   random_tensor(pool, 1, &matrix->dims[1]), SIZE};
    const float *weights = tensor_bytes(matrix), *centre = tensor_bytes(basis.centre);
    const float *factors = tensor_bytes(basis.factors);
    const float *rotation = tensor_bytes(basis_rotation(pool, SIZE));
    const Tensor *by_rows = basis_apply(matrix, 1, basis);
    const Tensor *by_columns = basis_apply(tensor_transposed(matrix), 0, basis);
    const float *got = tensor_bytes(by_rows);
    for (size_t i = 0; i < matrix->count; i++) {
        double sum = 0;
        for (size_t k = i - i % SIZE; k < i - i % SIZE + SIZE; k++)
            sum += (weights[k] - centre[k % CHANNELS]) * factors[k % CHANNELS] *
                   rotation[k % SIZE * SIZE + i % SIZE];
        assert_true(fabs(got[i] - sum) < 1e-5);
    }
    assert_memory_equal(got, tensor_bytes(tensor_transposed(by_columns)), matrix->bytes);
    assert_ranges_agree(by_rows);
    assert_ranges_agree(by_columns);
}

static void int8_is_the_same_in_both_orientations(Model *model)
{
    const Tensor *matrix = random_tensor(&model->tensors, 2, (int64_t[]){45, 37});
    const Tensor *scales = quantize_scales(matrix, 1, true), *other = tensor_transposed(matrix);
    const Tensor *steps = quantize_matrix(matrix, 1, scales);
    assert_ptr_equal(scales, quantize_scales(other, 0, true));
    assert_memory_equal(tensor_bytes(tensor_transposed(steps)),
                        tensor_bytes(quantize_matrix(other, 0, scales)), steps->bytes);
    assert_ranges_agree(steps);
}

static const Feedback *random_feedback(Job *job, size_t channels)
{
    Moments *moments = NEW_ARRAY(job, Moments, channels);
    for (size_t i = 0; i < channels; i++) {
        moments[i].square = (float)random_between(1, 100);
        moments[i].shared[i % FEEDBACK_DIRECTIONS] = 0.9F;
    }
    return feedback_new(job, moments, channels);
}

static void any_range_of_the_blocks_is_right(Model *model)
{
    for (int round = 0; round < 8; round++) {
        const int64_t dims[] = {random_between(400, 500), random_between(65, 96)};
        BlockFormat format = {round % 4 ? 4 : 8, 32, .padded = round % 2};
        format.feedback = round < 4 ? NULL : random_feedback(model->job, (size_t)dims[1]);
        Blocks blocks = blocks_of(random_tensor(&model->tensors, 2, dims), format);
        assert_ranges_agree(blocks.scales);
        assert_ranges_agree(blocks.codes);
        if (!blocks.zeros)
            continue;
        assert_ranges_agree(blocks.zeros);
        assert_ranges_agree(
            tensor_pack_nibbles(blocks.codes, (TensorType){DT_UINT4, 2, blocks.codes->dims}));
    }
}

static void a_fit_does_not_depend_on_the_vector_width(void **state)
{
    (void)state;
    for (int round = 0; round < 200; round++) {
        BlockLanes blocks = {.size = round % 2 ? 32 : 64, .is_weighted = round % 3 == 0};
        Fit wide[FIT_LANES], portable[FIT_LANES];
        for (size_t i = 0; i < blocks.size * FIT_LANES; i++) {
            blocks.weights[i / FIT_LANES][i % FIT_LANES] = random_weight();
            blocks.importance[i / FIT_LANES][i % FIT_LANES] = (float)random_between(1, 1000);
        }
        block_fit(&blocks, round % 5 ? 4 : 8, wide);
        block_fit_portable(&blocks, round % 5 ? 4 : 8, portable);
        for (size_t lane = 0; lane < FIT_LANES; lane++)
            assert_true(wide[lane].scale == portable[lane].scale &&
                        wide[lane].zero == portable[lane].zero);
    }
}

static void every_half_widens_exactly(void **state)
{
    (void)state;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++) {
        const uint16_t half = (uint16_t)bits;
        Number wanted = number_load(DT_FLOAT16, &half, 0);
        float got;
        halves_to_floats(&got, &half, 1);
        assert_true(isnan(wanted) ? isnan(got) : got == wanted);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(a_basis_is_the_product_with_its_rotation),
        MODEL_TEST(int8_is_the_same_in_both_orientations),
        MODEL_TEST(any_range_of_the_blocks_is_right),
        cmocka_unit_test(a_fit_does_not_depend_on_the_vector_width),
        cmocka_unit_test(every_half_widens_exactly),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
