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
    if (!made_by(indices, OP_Range) || !sole_user(indices) || axis < 0 || rank_of(x) == MAX_RANK)
        return false;
    Value *row = emit_on_axes(m, OP_Unsqueeze, indices, 1U, (Attr){0});
    Value *gathered = emit_copy(m, m->root, IN(x, row), NO_ATTRS)->outputs[0];
    return replace(m, result_of(m), emit_on_axes(m, OP_Squeeze, gathered, 1U << axis, (Attr){0}));
}

static bool suits(const Target *target)
{
    return target->provider->has_device_memory;
}

const Rule rule_gathered_range = {
    .name = "gathered-range",
    .summary = "Avoids CPU-to-GPU copies for a Gather whose indices are a Range",
    .stage = STAGE_BRANCHES,
    .starts = {OP_Gather},
    .is_cleanup = true,
    .suits = suits,
    .rewrite = rewrite,
};
