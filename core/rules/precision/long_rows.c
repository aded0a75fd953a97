#include "rules/precision/long_rows.h"

#include <math.h>

#include "weights/survey.h"

#define LONG_ROW 4.0 /* times the root mean square of all the rows' lengths */
#define MAX_LONG_ROWS 15
#define MUTING_BIAS (-1e4F)

static int64_t longest_row(const float *squares, int64_t rows)
{
    int64_t longest = 0;
    for (int64_t row = 1; row < rows; row++)
        longest = squares[row] > squares[longest] ? row : longest;
    return longest;
}

static int64_t find_long_rows(const Matrix *matrix, float *squares, int64_t indices[MAX_LONG_ROWS])
{
    double usual = 0;
    int64_t count = 0;
    for (int64_t row = 0; row < matrix->channels; row++)
        usual += squares[row] / (double)matrix->channels;
    while (isnormal(usual) && count < MAX_LONG_ROWS) {
        int64_t row = longest_row(squares, matrix->channels);
        if (squares[row] < LONG_ROW * LONG_ROW * usual)
            break;
        indices[count++] = row;
        squares[row] = 0;
    }
    return count;
}

static const Tensor *copy_rows(const Matrix *matrix, int64_t count, const int64_t *indices)
{
    TensorPool *pool = matrix->tensor->pool;
    const int64_t dims[] = {count, matrix->vectors};
    size_t line = (size_t)matrix->vectors * sizeof(float);
    char *rows = job_alloc(pool->job, (size_t)count, line);
    for (size_t i = 0; i < (size_t)count; i++)
        tensor_read(tensor_slice(matrix->tensor, matrix->axis, indices[i], 1), 0, line,
                    rows + i * line);
    return tensor_from_memory(pool, (TensorType){DT_FLOAT, 2, dims}, rows, (uint64_t)count * line);
}

LongRows long_rows_of(const Matrix *matrix)
{
    TensorPool *pool = matrix->tensor->pool;
    float *numbers = survey_means(matrix->tensor, matrix->axis, true);
    int64_t indices[MAX_LONG_ROWS], count = find_long_rows(matrix, numbers, indices);
    if (!count)
        return (LongRows){0};
    for (int64_t row = 0; row < matrix->channels; row++)
        numbers[row] = 1;
    for (int64_t i = 0; i < count; i++)
        numbers[indices[i]] = 0;
    return (LongRows){tensor_from_memory(pool, (TensorType){DT_INT64, 1, &count}, indices,
                                         (uint64_t)count * sizeof *indices),
                      copy_rows(matrix, count, indices),
                      tensor_from_memory(pool, (TensorType){DT_FLOAT, 1, &matrix->channels},
                                         numbers, (uint64_t)matrix->channels * sizeof *numbers)};
}

static Value *emit_gathered(Match *m, Value *x, const Tensor *indices)
{
    return emit(m, OP_Gather, IN(x, constant(m, indices)), ATTRS(INT_ATTR("axis", -1)));
}

static Value *constant_floats(Match *m, const float *numbers, int64_t count)
{
    return constant(m, tensor_from_memory(&m->model->tensors, (TensorType){DT_FLOAT, 1, &count},
                                          numbers, (uint64_t)count * sizeof *numbers));
}

/* The Gelu runs on the long rows' channels apart, and gives 0 for them among the rest. */
static Channels emit_muted(Match *m, const LongRows *apart, const Node *gelu)
{
    const Value *bias = input_of(gelu, GELU_BIAS);
    int64_t channels = apart->factors->dims[0], count = apart->indices->dims[0];
    float *muting = NEW_ARRAY(m->job, float, channels + count), *own = muting + channels;
    if (bias)
        tensor_read(bias->tensor, 0, bias->tensor->bytes, muting);
    for (int64_t i = 0; i < count; i++) {
        float *entry = &muting[(size_t)tensor_number(apart->indices, (uint64_t)i)];
        own[i] = *entry;
        *entry = MUTING_BIAS;
    }
    Value *x = input_of(gelu, GELU_X), *gathered = emit_gathered(m, x, apart->indices);
    return (Channels){emit_binary(m, OP_FastGelu, x, constant_floats(m, muting, channels)),
                      emit_binary(m, OP_FastGelu, gathered, constant_floats(m, own, count))};
}

Channels long_rows_split(Match *m, const LongRows *apart, Value *x)
{
    const Node *gelu = x->n_uses == 1 ? made_by(x, OP_FastGelu) : NULL;
    const Value *bias = gelu ? input_of(gelu, GELU_BIAS) : NULL;
    if (gelu && (!bias || (bias->tensor && bias->tensor->bytes == apart->factors->bytes)))
        return emit_muted(m, apart, gelu);
    return (Channels){x, emit_gathered(m, x, apart->indices)};
}
