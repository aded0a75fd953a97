#include "rules/precision/int4_weights.h"

#include <stdlib.h>

#include "rules/precision/int4_moments.h"

/* Of the weights in MatMuls other than heads, this share gets 8 bits. */
#define EIGHT_BIT_SHARE 0.41

/* What the same relative error in as many weights costs a language model's predictions. */
static const float sensitivity[] = {[ROLE_HIDDEN] = 1, [ROLE_NARROWING] = 2, [ROLE_ATTENTION] = 5};

/* To an end of the model: 1 there, and half of that about a layer further in. */
static double nearness(double distance)
{
    const double end_width = 0.03;
    double depth = distance / end_width;
    return 1 / (1 + depth * depth);
}

/* The first and the last layer cost about three times what the others do. */
static double sensitivity_at(double place)
{
    return 1 + 2 * nearness(MIN(place, 1 - place));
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
    return (BlockFormat){bits, is_long ? 64 : 32, .padded = false};
}

static int by_need(const void *left, const void *right)
{
    const Claim *a = left, *b = right;
    if (a->need != b->need)
        return a->need > b->need ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static double place_of(const Matrices *matrices, size_t order)
{
    return ((double)order + 0.5) / (double)matrices->all.count;
}

static Claim claim_of(const Matrices *matrices, size_t order)
{
    const Matrix *matrix = matrices->all.at[order];
    float error = blocks_error(lines_of(matrix, (Basis){0}), format_for(matrix, 4));
    return (Claim){matrix,
                   error * sensitivity[matrix->role] * sensitivity_at(place_of(matrices, order)),
                   order};
}

/* Up to 1.24 at least, a lookup misreads 4-bit zero points that are laid out for a product. */
static bool needs_eight_bits(const Matrix *matrix)
{
    return matrix->role == ROLE_HEAD || (matrix->is_looked_up && matrix->is_multiplied);
}

static double size_of_claim(const Claim *claim)
{
    return (double)claim->matrix->listed->tensor->count;
}

/* To the most needy, for as many weights as the budget has. */
static void grant(Match *m, Claim *claims, size_t count, double budget)
{
    qsort(claims, count, sizeof *claims, by_need);
    for (size_t i = 0; i < count; i++) {
        double cost = size_of_claim(&claims[i]);
        *MEMO(m->job, m->job_memo, GetsEightBits, claims[i].matrix) = cost <= budget;
        budget -= cost <= budget ? cost : 0;
    }
}

/* What the same relative error in a result costs. Queries, keys and values in one matrix are three
 * results, which together cost far more than any one. */
static double measured_sensitivity(const Matrix *matrix)
{
    const double narrowing = 1.5, one_projection = 0.5, all_projections = 5;
    if (matrix->role == ROLE_ATTENTION)
        return matrix->vectors > matrix->channels ? all_projections : one_projection;
    return matrix->role == ROLE_NARROWING ? narrowing : 1;
}

/* For each weight. No later layer damps the error of the last one, and the matrices that make a
 * model's massive activations have a surge. */
static double measured_need(Match *m, const Claim *claim)
{
    const double first_layer = 2, last_layer = 8;
    const Matrix *matrix = claim->matrix;
    BlockFormat format = format_for(matrix, 4);
    format.feedback = planned_feedback(m, matrix);
    double error =
        blocks_result_error(lines_of(matrix, (Basis){0}), format) * planned_surge(m, matrix);
    double place = place_of(matrices_of(m), claim->order);
    double ends = 1 + first_layer * nearness(place) + last_layer * nearness(1 - place);
    return error * ends * measured_sensitivity(matrix) / size_of_claim(claim);
}

/* The matrices with a surge share out anew what they were granted, so the result keeps its size. */
static void grant_by_samples(Match *m, Claim *claims, size_t count)
{
    size_t n_measured = 0;
    double budget = 0;
    for (size_t i = 0; i < count; i++) {
        Claim claim = claims[i];
        if (planned_surge(m, claim.matrix) == 0 || !planned_feedback(m, claim.matrix))
            continue;
        if (*MEMO(m->job, m->job_memo, GetsEightBits, claim.matrix))
            budget += size_of_claim(&claim);
        claim.need = measured_need(m, &claim);
        claims[n_measured++] = claim;
    }
    grant(m, claims, n_measured, budget);
}

/* The options play no part, so that keeping one matrix changes no other. */
static void allot_bits(Match *m)
{
    const Matrices *matrices = matrices_of(m);
    Claim *claims = NEW_ARRAY(m->job, Claim, matrices->all.count);
    size_t count = 0;
    double budget = 0;
    for (size_t i = 0; i < matrices->all.count; i++) {
        const Matrix *matrix = matrices->all.at[i];
        if (matrix->is_multiplied && matrix->is_finite && !needs_eight_bits(matrix)) {
            claims[count] = claim_of(matrices, i);
            budget += EIGHT_BIT_SHARE * size_of_claim(&claims[count++]);
        }
    }
    grant(m, claims, count, budget);
    grant_by_samples(m, claims, count);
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
    weights->format.feedback = planned_feedback(m, matrix);
    return weights;
}
