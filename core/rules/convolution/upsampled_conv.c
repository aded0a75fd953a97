/* Conv(Resize(x)), where the Resize repeats each pixel 2 by 2  =>  the same from x itself
 *
 * A 3 by 3 window then covers only 2 by 2 different pixels. */
#include "rules/convolution/convolution.h"
#include "rules/rules.h"

enum { N_PHASES = 4, PHASE_TAPS = 4, PHASE_NODES = N_PHASES + 2 };

static bool emit_nine_products(Match *m, const void *site)
{
    Transform transform = doubling_transform(m->job);
    return replace(m, result_of(m), emit_bias(m, site, emit_tiled(m, site, &transform, 1), 2));
}

/* The outputs in the even or odd rows and columns. Taps that meet the same pixel are summed. */
static Value *emit_phase(Match *m, const Convolution *conv, int row, int column)
{
    static const double merged[2][6] = {{1, 0, 0, 0, 1, 1}, {1, 1, 0, 0, 0, 1}};
    const int64_t pads[] = {1 - row, 1 - column, row, column};
    Coefficients sums = kronecker_product(m->job, coefficients_of(m->job, 2, 3, merged[row]),
                                          coefficients_of(m->job, 2, 3, merged[column]));
    return emit(m, OP_Conv, IN(conv->x, emit_kernels(m, conv, sums, 2), conv->bias),
                ATTRS(INTS_ATTR("pads", COUNT_OF(pads), pads)));
}

static bool emit_phases(Match *m, const void *site)
{
    Value *phases[N_PHASES];
    for (int i = 0; i < N_PHASES; i++)
        phases[i] = emit_phase(m, site, i / 2, i % 2);
    Value *stacked = emit(m, OP_Concat, (Inputs){N_PHASES, phases}, ATTRS(INT_ATTR("axis", 1)));
    Value *image = emit(m, OP_DepthToSpace, IN(stacked), ATTRS(INT_ATTR("blocksize", 2)));
    add_hidden_cost(m,
                    repeated_cost(image->shape, (Work){.of[UNIT_REORDERED_BYTE] = sizeof(float)}));
    account_for(m, site, PHASE_NODES, (int64_t)N_PHASES * PHASE_TAPS);
    return replace(m, result_of(m), fused_as(m, image));
}

static const Form forms[] = {
    {"nine-products", .needs = may_spread, .emit = emit_nine_products},
    {"phases", .emit = emit_phases},
};

static bool rewrite(Match *m)
{
    return rewrite_convolution(m, KIND_UPSAMPLED);
}

const Rule rule_upsampled_conv = {
    .name = "upsampled-conv",
    .summary = "Merges a nearest-neighbor Resize into the Conv after it",
    .stage = STAGE_CONVOLUTION,
    .starts = {OP_Conv},
    .suits = transforms_expanded_filters,
    .rewrite = rewrite,
    FORMS(forms),
};
