#include "rules/precision/int4_weights.h"

#include <stdlib.h>

/* Of the weights in products other than heads, this share gets 8 bits. */
#define EIGHT_BIT_SHARE 0.41

/* What the same relative error in as many weights costs a language model's predictions. */
static const float sensitivity[] = {[ROLE_HIDDEN] = 1, [ROLE_NARROWING] = 2, [ROLE_ATTENTION] = 5};

/* The first and the last layer cost about three times what the others do. */
static double sensitivity_at(double place)
{
    const double end_width = 0.03;
    double depth = MIN(place, 1 - place) / end_width;
    return 1 + 2 / (1 + depth * depth);
}

typedef struct {
    const Matrix *matrix;
    double need;
    size_t order;
} Claim;

typedef bool GetsEightBits;

static const Tensor *lines_of(const Matrix *matrix, Basis basis)
{
    const Tensor *floats = tensor_cast(matrix->tensor, DT_FLOAT);
    return basis_apply(matrix->axis ? floats : tensor_transposed(floats), 1, basis);
}

/* Blocks of 64 have 15% more error than blocks of 32, but the bytes that they save remove more
 * than that where they buy 8 bits. A table has no such use for them. */
static BlockFormat format_for(const Matrix *matrix, int bits)
{
    bool is_long = matrix->channels % 64 == 0 && (matrix->is_multiplied || bits == 8);
    return (BlockFormat){bits, is_long ? 64 : 32, false};
}

static int by_need(const void *left, const void *right)
{
    const Claim *a = left, *b = right;
    if (a->need != b->need)
        return a->need > b->need ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static Claim claim_of(const Matrices *matrices, size_t order)
{
    const Matrix *matrix = matrices->all.at[order];
    double place = ((double)order + 0.5) / (double)matrices->all.count;
    float error = blocks_error(lines_of(matrix, (Basis){0}), format_for(matrix, 4));
    return (Claim){matrix, error * sensitivity[matrix->role] * sensitivity_at(place), order};
}

/* The options play no part, so that keeping one matrix changes no other. */
/* Up to 1.24 at least, a lookup misreads 4-bit zero points that are laid out for a product. */
static bool needs_eight_bits(const Matrix *matrix)
{
    return matrix->role == ROLE_HEAD || (matrix->is_looked_up && matrix->is_multiplied);
}

static void allot_bits(Match *m)
{
    const Matrices *matrices = matrices_of(m);
    Claim *claims = NEW_ARRAY(m->job, Claim, matrices->all.count);
    size_t count = 0;
    double budget = 0;
    for (size_t i = 0; i < matrices->all.count; i++) {
        const Matrix *matrix = matrices->all.at[i];
        if (matrix->is_multiplied && matrix->is_finite && !needs_eight_bits(matrix)) {
            claims[count++] = claim_of(matrices, i);
            budget += EIGHT_BIT_SHARE * (double)matrix->listed->tensor->count;
        }
    }
    qsort(claims, count, sizeof *claims, by_need);
    for (size_t i = 0; i < count; i++) {
        double cost = (double)claims[i].matrix->listed->tensor->count;
        *MEMO(m->job, m->job_memo, GetsEightBits, claims[i].matrix) = cost <= budget;
        budget -= cost <= budget ? cost : 0;
    }
}

/* A short table holds positions or types, of which every token reads one. */
static int bits_for(Match *m, const Matrix *matrix)
{
    typedef bool Allotted;
    Allotted *allotted = MEMO(m->job, m->job_memo, Allotted, m->model);
    if (!*allotted)
        allot_bits(m);
    *allotted = true;
    if (matrix->keep == KEEP_8_BITS || needs_eight_bits(matrix))
        return 8;
    if (!matrix->is_multiplied)
        return matrix->vectors < VOCABULARY_FROM ? 8 : 4;
    return *MEMO(m->job, m->job_memo, GetsEightBits, matrix->first) ? 8 : 4;
}

const Int4Weights *int4_weights_of(Match *m, const Matrix *matrix)
{
    Int4Weights *weights = MEMO(m->job, m->job_memo, Int4Weights, matrix);
    if (weights->lines)
        return weights;
    if (is_vocabulary(matrix) && matrix->tensor->type == DT_FLOAT)
        weights->conditioning = conditioning_for(matrix, false);
    weights->lines = lines_of(matrix, weights->conditioning.basis);
    weights->format = format_for(matrix, bits_for(m, matrix));
    return weights;
}
