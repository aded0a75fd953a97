#include "rules/precision/conditioning.h"

#include <math.h>

#include "weights/survey.h"

#define STANDS_OUT 2.0 /* times the mean magnitude */
#define MAX_FACTOR 16.0
#define MIN_ROTATION 16

/* A rotation down the columns of a stored matrix reads that many whole rows at a time. */
#define MAX_GROUP_BYTES ((int64_t)20 << 20)

static const Tensor *vector_of(const Matrix *matrix, const float *numbers)
{
    return tensor_from_memory(matrix->tensor->pool, (TensorType){DT_FLOAT, 1, &matrix->channels},
                              numbers, (uint64_t)matrix->channels * sizeof *numbers);
}

static Conditioning smoothing_for(const Matrix *matrix)
{
    const Tensor *gamma = matrix->gamma;
    const float *gains = tensor_peek(gamma, 0, gamma->bytes);
    double total = 0, largest = 0;
    for (size_t i = 0; i < gamma->count; i++) {
        total += fabsf(gains[i]);
        largest = MAX(largest, fabsf(gains[i]));
    }
    double mean = total / (double)gamma->count;
    if (!(largest > STANDS_OUT * mean))
        return (Conditioning){0};
    float *up = NEW_ARRAY(gamma->pool->job, float, 2 * gamma->count), *down = up + gamma->count;
    for (size_t i = 0; i < gamma->count; i++) {
        up[i] = (float)MIN(MAX(fabsf(gains[i]) / mean, 1), MAX_FACTOR);
        down[i] = 1 / up[i];
    }
    return (Conditioning){{.factors = vector_of(matrix, up)}, vector_of(matrix, down)};
}

static int rotation_for(const Matrix *matrix)
{
    int64_t channel_bytes = (matrix->axis ? 1 : matrix->vectors) * (int64_t)sizeof(float);
    int size = MAX_ROTATION;
    while (size >= MIN_ROTATION &&
           (matrix->channels % size || channel_bytes > MAX_GROUP_BYTES / size))
        size /= 2;
    return size >= MIN_ROTATION ? size : 0;
}

Conditioning conditioning_for(const Matrix *matrix, bool rotates)
{
    Conditioning conditioning = matrix->gamma ? smoothing_for(matrix) : (Conditioning){0};
    if (is_vocabulary(matrix))
        conditioning.basis.centre =
            vector_of(matrix, survey_means(matrix->tensor, matrix->axis, false));
    conditioning.basis.rotation = rotates ? rotation_for(matrix) : 0;
    return conditioning;
}

Value *emit_float_product(Match *m, Value *x, const Tensor *matrix)
{
    return emit(m, OP_FusedMatMul, IN(x, constant(m, matrix)), NO_ATTRS);
}

/* Gives x's axes from `kept` on these sizes. */
static Value *emit_regrouped(Match *m, Value *x, int kept, int count, const int64_t *sizes)
{
    int64_t target[MAX_RANK] = {0};
    memcpy(target + kept, sizes, (size_t)count * sizeof *sizes);
    return emit(m, OP_Reshape, IN(x, constant_ints(m, kept + count, target)), NO_ATTRS);
}

static Value *emit_rotated(Match *m, Value *x, int64_t channels, const Tensor *rotation)
{
    const int64_t size = rotation->dims[0];
    int leading = rank_of(x) - 1;
    if (channels == size)
        return emit_float_product(m, x, rotation);
    if (leading < 0 || leading + 2 > MAX_RANK) {
        Value *groups = emit_regrouped(m, x, 0, 2, (int64_t[]){-1, size});
        return emit(m, OP_Reshape,
                    IN(emit_float_product(m, groups, rotation), emit(m, OP_Shape, IN(x), NO_ATTRS)),
                    ATTRS(ATTR_IF(m->model->opset >= 14, INT_ATTR("allowzero", 1))));
    }
    Value *groups = emit_regrouped(m, x, leading, 2, (int64_t[]){channels / size, size});
    return emit_regrouped(m, emit_float_product(m, groups, rotation), leading, 1, &channels);
}

static Value *emit_smoothed(Match *m, const Conditioning *conditioning, Value *x)
{
    return conditioning->smoothing
               ? emit(m, OP_Mul, IN(x, constant(m, conditioning->smoothing)), NO_ATTRS)
               : x;
}

static const Tensor *rotation_of(Match *m, const Conditioning *conditioning)
{
    typedef const Tensor *Rotation;
    Rotation *rotation = MEMO(m->job, m->job_memo, Rotation, conditioning->basis.rotation);
    if (!*rotation)
        *rotation = basis_rotation(&m->model->tensors, conditioning->basis.rotation);
    return *rotation;
}

Value *emit_conditioned(Match *m, const Conditioning *conditioning, Value *x, int64_t channels)
{
    if (conditioning->smoothing)
        note(m, (Note){"smoothed", "yes", 0});
    x = emit_smoothed(m, conditioning, x);
    if (!conditioning->basis.rotation)
        return x;
    note(m, (Note){"rotation", .number = conditioning->basis.rotation});
    return emit_rotated(m, x, channels, rotation_of(m, conditioning));
}

Value *emit_uncentred(Match *m, const Conditioning *conditioning, Value *x, Value *y)
{
    const Tensor *centre = conditioning->basis.centre;
    if (!centre)
        return y;
    const Tensor *column = tensor_reshape(centre, 2, (int64_t[]){centre->dims[0], 1});
    return emit(m, OP_Add, IN(y, emit_float_product(m, x, column)), NO_ATTRS);
}

Value *emit_restored(Match *m, const Conditioning *conditioning, Value *vectors, int64_t channels)
{
    const Basis *basis = &conditioning->basis;
    if (basis->rotation)
        vectors =
            emit_rotated(m, vectors, channels, tensor_transposed(rotation_of(m, conditioning)));
    vectors = emit_smoothed(m, conditioning, vectors);
    return basis->centre ? emit(m, OP_Add, IN(vectors, constant(m, basis->centre)), NO_ATTRS)
                         : vectors;
}
