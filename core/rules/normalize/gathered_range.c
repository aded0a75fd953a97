/* Gather(x, Range)  =>  Squeeze(Gather(x, Unsqueeze(Range)))    on a device
 *
 * Where nothing else reads the Range, ONNX Runtime turns the two into a Slice, once it has placed
 * the nodes: the bounds then go to the device and back in each run. Many rewrites can take a
 * Range's other readers away, so this runs after them all. One more axis costs nothing. */
#include "rules/rules.h"

static bool rewrite(Match *m)
{
    Value *x = input_of(m->root, GATHER_DATA), *indices = input_of(m->root, GATHER_INDICES);
    int axis = normal_axis(attr_int(m->root, "axis", 0), rank_of(x));
    if (!m->target->provider->has_device_memory || !made_by(indices, OP_Range) ||
        !sole_user(indices) || axis < 0 || rank_of(x) == MAX_RANK)
        return false;
    Value *row = emit_on_axes(m, OP_Unsqueeze, indices, 1U, (Attr){0});
    Value *gathered = emit_copy(m, m->root, IN(x, row), NO_ATTRS)->outputs[0];
    return replace(m, result_of(m), emit_on_axes(m, OP_Squeeze, gathered, 1U << axis, (Attr){0}));
}

const Rule rule_gathered_range = {
    .name = "gathered-range",
    .summary = "Keeps a Range from a Gather, for which ONNX Runtime would copy sizes to the GPU",
    .stage = STAGE_BRANCHES,
    .starts = {OP_Gather},
    .is_cleanup = true,
    .rewrite = rewrite,
};
