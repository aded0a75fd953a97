/* What Attention and MultiHeadAttention have in common. */
#include <math.h>

#include "rules/attention/emit/emit.h"

Number attention_scale(Match *m, const Attention *attention, Number operand_scale)
{
    Number scale = operand_scale;
    for (int i = 0; i < attention->n_steps; i++)
        scale *= attention->steps[i].kind == STEP_SCALE ? attention->steps[i].number : 1;
    /* The operators read 0 as "the usual scale". */
    if (!isnormal((float)scale)) {
        decline(m, WHY_ATTRIBUTE, "the scores' scale of %Lg is beyond float32", scale);
        spoil(m);
    }
    return scale;
}

Attrs attention_attrs(Match *m, const Attention *attention, const Mask *mask, Number operand_scale,
                      Attr extra)
{
    Number scale = attention_scale(m, attention, operand_scale);
    Attrs attrs =
        ATTRS(INT_ATTR("num_heads", attention->heads), FLOAT_ATTR("scale", scale),
              ATTR_IF(mask->causal, INT_ATTR("unidirectional", 1)),
              ATTR_IF(mask->padding, FLOAT_ATTR("mask_filter_value", mask->filter)), extra);
    attrs.at = job_copy(m->job, attrs.at, (size_t)attrs.count, sizeof *attrs.at);
    return attrs;
}

Value *join_biases(Match *m, const Attention *attention, const Tensor *const biases[N_OPERANDS])
{
    const Tensor *parts[N_OPERANDS];
    for (int i = 0; i < N_OPERANDS; i++) {
        const int64_t width = attention->heads * attention->operand[i].size;
        parts[i] =
            biases[i] ? biases[i] : tensor_filled(m, (TensorType){attention->type, 1, &width}, 0);
    }
    return constant(m, tensor_concat(N_OPERANDS, parts, 0));
}
