/* Which matrices are quantized, and what each does in the model. No operator is chosen here. */
#ifndef RULES_PRECISION_MATRICES_H
#define RULES_PRECISION_MATRICES_H

#include "rules/precision/ledger.h"
#include "rules/precision/weights.h"

#define VOCABULARY_FROM 4096

/* From the least sensitive to rounding to the most. A matrix has the highest of its readers'. */
typedef enum {
    ROLE_EMBEDDING,
    ROLE_HIDDEN,
    ROLE_NARROWING, /* it sums over a wider layer, where single neurons spike */
    ROLE_ATTENTION, /* it makes queries, keys or values */
    ROLE_HEAD       /* no later product blurs its error */
} MatrixRole;

typedef struct Matrix {
    const Tensor *tensor; /* under int8, as float32 */
    int axis;             /* of the channels */
    int64_t channels, vectors;
    DType type;          /* that its readers compute in */
    const Tensor *stack; /* of matrices that are treated alike, with this one first; or NULL */
    const struct Matrix *first; /* of the stack that this one was taken from, or else itself */
    MatrixRole role;
    bool is_looked_up, is_multiplied;
    bool is_finite;
    bool stays_stored;   /* some other node needs its source in float */
    const Tensor *gamma; /* of the norm before each of its products, or NULL */
    Keep keep;
    ListedMatrix *listed;
} Matrix;

typedef struct {
    VEC(Matrix *) all; /* in the order of their first readers */

    /* The model has a residual stream that no norm rescales, or predicts tokens. A few activations
     * of such models are hundreds of times the rest. */
    bool has_massive_activations;
} Matrices;

/* The first call surveys the whole model. */
const Matrices *matrices_of(Match *m);

/* The matrix to be quantized at this input of the root; NULL if there is none, or it declines. */
Matrix *matrix_at(Match *m, int input);

/* One of the matrices of its stack. */
const Matrix *matrix_unstacked(Match *m, const Matrix *first, int64_t index);

static inline bool is_vocabulary(const Matrix *matrix)
{
    return matrix->role == ROLE_HEAD && matrix->vectors >= VOCABULARY_FROM;
}

#endif
