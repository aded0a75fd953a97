/* A 3 by 3 Conv  =>  Winograd's F(4, 3) or F(2, 3) along both axes, which take 2.25 or 4 products
 * for each pixel in place of 9 */
#include "rules/convolution/convolution.h"
#include "rules/rules.h"

static bool emit_winograd(Match *m, const Convolution *conv, int64_t outputs)
{
    Transform transform = block_transform(m->job, outputs + 2, 3);
    Value *tiles = emit_tiled(m, conv, &transform, outputs);
    Value *image = emit_crop(
        m, tiles, 2,
        IN(size_after(m, conv->x, 2, &conv->along[0]), size_after(m, conv->x, 3, &conv->along[1])));
    return replace(m, result_of(m), emit_bias(m, conv, image, 2));
}

static bool emit_large_tiles(Match *m, const void *site)
{
    return emit_winograd(m, site, 4);
}

static bool emit_small_tiles(Match *m, const void *site)
{
    return emit_winograd(m, site, 2);
}

static const Form forms[] = {
    {"tiles-4", .emit = emit_large_tiles},
    {"tiles-2", .emit = emit_small_tiles},
};

static bool rewrite(Match *m)
{
    return rewrite_convolution(m, KIND_SQUARE);
}

const Rule rule_winograd = {
    .name = "winograd",
    .summary = "Computes wide 3x3 Convs by Winograd's algorithm, with fewer multiplications",
    .stage = STAGE_CONVOLUTION,
    .starts = {OP_Conv},
    .suits = transforms_expanded_filters,
    .rewrite = rewrite,
    FORMS(forms),
};
