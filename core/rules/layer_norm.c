/* (x - mean(x)) / sqrt(mean((x - mean(x))^2) + epsilon) * gamma + beta  =>  LayerNormalization */
#include "rules/common/norm.h"
#include "rules/rules.h"

enum { GAIN = NORM_FREE_SLOT };

/* clang-format off */
#define MEAN     AS(NORM_MEAN, ReduceMean, VAR(NORM_X))
#define CENTERED AS(NORM_CENTERED, Sub, VAR(NORM_X), MEAN)
#define VARIANCE MEAN_SQUARE(NORM_CENTERED)

/* The variance as mean(x^2) - mean(x)^2, which Flax clamps at zero. */
#define MOMENTS  OP(Sub, MEAN_SQUARE(NORM_X), SQUARE(NORM_MEAN))
#define SPREAD   EITHER(VARIANCE, MOMENTS, OP(Max, MOMENTS, NUM(0)))

/* TensorFlow folds gamma in first: x * gain + (beta - mean * gain). */
#define BY_GAIN  OP(Add, OP(Sub, VAR(NORM_BETA), OP(Mul, MEAN, VAR(GAIN))), \
                         OP(Mul, VAR(NORM_X), AS(GAIN, Mul, VAR(NORM_GAMMA), INVERSE_ROOT( \
                             AS(NORM_VARIANCE, ReduceMean, EITHER( \
                                 OP(Pow, CENTERED, NUM(2)), OP(Mul, CENTERED, VAR(NORM_CENTERED))))))))

static const Pat pattern = EITHER(
    OP(Div, CENTERED, ROOT(SPREAD)),
    OP(Mul, CENTERED, EITHER(INVERSE_ROOT(SPREAD), OP(Mul, INVERSE_ROOT(SPREAD), VAR(NORM_GAMMA)))),
    OP(Div, OP(Mul, CENTERED, VAR(NORM_GAMMA)), ROOT(SPREAD)),
    BY_GAIN);
/* clang-format on */

static bool rewrite(Match *m)
{
    Norm norm;
    if (!norm_describe(m, true, &norm))
        return false;
    Node *fused = emit_fused(m, OP_LayerNormalization, IN(norm.x, norm.gamma, norm.beta),
                             ATTRS(norm.axis, norm.epsilon), 1);
    return replace(m, norm.result, fused->outputs[0]);
}

const Rule rule_layer_norm = {
    .name = "layer-norm",
    .summary = "Fuses mean, variance, scale and shift into LayerNormalization",
    .stage = STAGE_LOCAL,
    .starts = {OP_Div, OP_Mul, OP_Add},
    .pattern = &pattern,
    .landmark = OP_ReduceMean,
    .rewrite = rewrite,
};
