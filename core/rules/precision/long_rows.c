#include "rules/precision/long_rows.h"

#define LONG_ROW 4.0 /* times the root mean square of all the rows' lengths */
#define MUTING_BIAS (-1e4F)

/* The longest row that still has a factor of 1, if it stands out; else -1. */
static int64_t next_long_row(const Calibration *calibration, const float *factors, int64_t rows)
{
    const float *lengths = calibration->row_lengths;
    int64_t longest = -1;
    for (int64_t row = 0; row < rows; row++) {
        if (factors[row] != 0 && lengths[row] >= LONG_ROW &&
            (longest < 0 || lengths[row] > lengths[longest]))
            longest = row;
    }
    return longest;
}

static const Tensor *copy_rows(const Tensor *matrix, int64_t count, const int64_t *indices)
{
    const int64_t dims[] = {count, matrix->dims[1]};
    size_t line = (size_t)dims[1] * sizeof(float);
    char *rows = job_alloc(matrix->pool->job, (size_t)count, line);
    for (size_t i = 0; i < (size_t)count; i++)
        tensor_read(matrix, (uint64_t)indices[i] * line, line, rows + i * line);
    return tensor_from_memory(matrix->pool, (TensorType){DT_FLOAT, 2, dims}, rows,
                              (uint64_t)count * line);
}

LongRows long_rows_of(const Tensor *matrix, const Calibration *calibration)
{
    if (!calibration->scales || calibration->row_spread < LONG_ROW)
        return (LongRows){0};
    TensorPool *pool = matrix->pool;
    int64_t rows = matrix->dims[0], indices[MIN_QUANTIZED_ROWS - 1], count = 0;
    float *factors = NEW_ARRAY(pool->job, float, rows);
    for (int64_t row = 0; row < rows; row++)
        factors[row] = 1;
    for (int64_t row; count < (int64_t)COUNT_OF(indices) &&
                      (row = next_long_row(calibration, factors, rows)) >= 0;) {
        indices[count++] = row;
        factors[row] = 0;
    }
    const Tensor *kept = tensor_from_memory(pool, (TensorType){DT_FLOAT, 1, &rows}, factors,
                                            (uint64_t)rows * sizeof *factors);
    return (LongRows){tensor_from_memory(pool, (TensorType){DT_INT64, 1, &count}, indices,
                                         (uint64_t)count * sizeof *indices),
                      copy_rows(matrix, count, indices), tensor_scale_rows(matrix, kept)};
}

static Value *emit_gathered(Match *m, Value *x, const Tensor *indices)
{
    return emit(m, OP_Gather, IN(x, constant(m, indices)), ATTRS(INT_ATTR("axis", -1)));
}

/* Zeros but for the long rows' channels, where a Gelu then gives 0. */
static Value *muting_bias(Match *m, const LongRows *apart)
{
    const int64_t *channels = &apart->rest->dims[0];
    float *bias = NEW_ARRAY(m->job, float, *channels);
    for (uint64_t i = 0; i < apart->indices->count; i++)
        bias[(size_t)tensor_number(apart->indices, i)] = MUTING_BIAS;
    return constant(m, tensor_from_memory(&m->model->tensors, (TensorType){DT_FLOAT, 1, channels},
                                          bias, (uint64_t)*channels * sizeof *bias));
}

Channels long_rows_split(Match *m, const LongRows *apart, Value *x)
{
    const Node *gelu = made_by(x, OP_FastGelu);
    if (!gelu || input_of(gelu, 1) || x->n_uses > 1)
        return (Channels){x, emit_gathered(m, x, apart->indices), .rest_spikes = true};
    Value *before = input_of(gelu, 0);
    Value *rest = emit(m, OP_FastGelu, IN(before, muting_bias(m, apart)), NO_ATTRS);
    return (Channels){
        rest, emit(m, OP_FastGelu, IN(emit_gathered(m, before, apart->indices)), NO_ATTRS), false};
}

bool long_rows_read(const Value *x)
{
    const Node *gelu = made_by(x, OP_FastGelu);
    return made_by(gelu ? input_of(gelu, 0) : x, OP_Gather);
}
