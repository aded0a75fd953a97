/* Conv(x, W)  =>  Transpose(NhwcConv(Transpose(x), W with its channels last))
 * The layout rule then cancels the Transposes between one such node and the next. */
#include "rules/image/channels.h"
#include "rules/rules.h"

static bool rewrite(Match *m)
{
    Value *x = input_of(m->root, 0), *weights = input_of(m->root, 1);
    if (!provider_has(m->target->provider, OP_NhwcConv) && !weights->tensor)
        return false;
    if (rank_of(weights) != IMAGE_RANK || !need_constant(m, weights, "weight"))
        return false;
    Value *moved = emit_transpose(m, x, IMAGE_RANK, TO_CHANNELS_LAST);
    Value *kernel = constant(m, tensor_swap_axes(weights->tensor, 1, 2, IMAGE_RANK));
    Value *y = fused_as(m, emit_like(m, OP_NhwcConv, m->root,
                                     IN(moved, kernel, input_of(m->root, CONV_BIAS)), NO_ATTRS));
    return replace(m, result_of(m), emit_transpose(m, y, IMAGE_RANK, TO_CHANNELS_FIRST));
}

const Rule rule_nhwc_conv = {
    .name = "nhwc-conv",
    .summary = "Replaces a 2-D Conv by the channels-last NhwcConv",
    .stage = STAGE_CHANNELS_LAST,
    .starts = {OP_Conv},
    .needs = OP_NhwcConv,
    .rewrite = rewrite,
};
