#include "rules/precision/half_forms.h"

#define ALL UINT32_MAX
#define AT(input) (1U << (input))
#define FIRST(count) (AT(count) - 1)

/* clang-format off */
#define DATA       {ROLE_FOLLOWS, AT(0)}
#define EVERY      {ROLE_FOLLOWS, ALL}
#define BOUNDED    {ROLE_FOLLOWS, ALL, RANGE_RESETS}
#define PRODUCT    {ROLE_LEADS, ALL}
#define GROWING    {ROLE_STAYS, 0, RANGE_GROWS}
#define ATTENDS(inputs, mask) {ROLE_LEADS, (inputs) | AT(mask), .limits = AT(mask), .bias = (mask)}

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

const HalfForm half_forms[OP_COUNT] = {
    [OP_MatMul] = PRODUCT, [OP_Gemm] = PRODUCT,
    [OP_Conv] = PRODUCT, [OP_ConvTranspose] = PRODUCT, [OP_NhwcConv] = PRODUCT,
    [OP_Attention]          = ATTENDS(FIRST(6), 3),
    [OP_PackedAttention]    = ATTENDS(FIRST(3) | AT(4), 5),
    [OP_MultiHeadAttention] = ATTENDS(FIRST(4) | AT(6) | AT(7), 5),
    [OP_EmbedLayerNormalization] = {ROLE_LEADS, FIRST(7) - FIRST(2), RANGE_RESETS},

    [OP_Abs] = EVERY, [OP_Add] = EVERY, [OP_Einsum] = EVERY, [OP_Max] = EVERY, [OP_Min] = EVERY,
    [OP_Mul] = EVERY, [OP_Neg] = EVERY, [OP_Sqrt] = EVERY, [OP_Sub] = EVERY, [OP_Sum] = EVERY,
    [OP_BiasAdd] = EVERY,
    [OP_Div]   = {ROLE_FOLLOWS, ALL, .limits = AT(1)},
    [OP_Clip]  = {ROLE_FOLLOWS, ALL, .limits = AT(1) | AT(2), .opset = 12},
    [OP_Where] = {ROLE_FOLLOWS, AT(1) | AT(2)},
    [OP_RotaryEmbedding] = {ROLE_FOLLOWS, FIRST(3)},
    [OP_ContribRotary]   = {ROLE_FOLLOWS, AT(0) | AT(2) | AT(3)},

    [OP_BiasGelu] = EVERY, [OP_BiasSplitGelu] = EVERY, [OP_ContribGelu] = EVERY, [OP_Elu] = EVERY,
    [OP_FastGelu] = EVERY, [OP_Gelu] = EVERY, [OP_HardSwish] = EVERY, [OP_LeakyRelu] = EVERY,
    [OP_PRelu] = EVERY, [OP_QuickGelu] = EVERY, [OP_Relu] = EVERY, [OP_Selu] = EVERY,
    [OP_Softplus] = EVERY, [OP_LogSoftmax] = EVERY,
    [OP_Erf] = BOUNDED, [OP_HardSigmoid] = BOUNDED, [OP_Sigmoid] = BOUNDED, [OP_Softmax] = BOUNDED,
    [OP_Softsign] = BOUNDED, [OP_Tanh] = BOUNDED,

    [OP_BatchNormalization] = BOUNDED, [OP_InstanceNormalization] = BOUNDED,
    [OP_LayerNormalization] = BOUNDED, [OP_SimplifiedLayerNormalization] = BOUNDED,
    [OP_RMSNormalization] = BOUNDED, [OP_SkipLayerNormalization] = BOUNDED,
    [OP_SkipSimplifiedLayerNormalization] = BOUNDED,
    /* These two take gamma and beta in float32 only. */
    [OP_GroupNorm]     = {ROLE_FOLLOWS, AT(0), RANGE_RESETS},
    [OP_SkipGroupNorm] = {ROLE_FOLLOWS, AT(0) | AT(3) | AT(4), RANGE_RESETS},

    [OP_AveragePool] = DATA, [OP_GlobalAveragePool] = DATA, [OP_GlobalMaxPool] = DATA,
    [OP_MaxPool] = DATA, [OP_ReduceMax] = DATA, [OP_ReduceMean] = DATA, [OP_ReduceMin] = DATA,
    [OP_Resize] = DATA, [OP_Upsample] = DATA,

    [OP_DepthToSpace] = DATA, [OP_Expand] = DATA, [OP_Flatten] = DATA, [OP_Gather] = DATA,
    [OP_GatherElements] = DATA, [OP_GatherND] = DATA, [OP_Reshape] = DATA, [OP_Slice] = DATA,
    [OP_SpaceToDepth] = DATA, [OP_Split] = DATA, [OP_Squeeze] = DATA, [OP_Tile] = DATA,
    [OP_Transpose] = DATA, [OP_Trilu] = DATA, [OP_Unsqueeze] = DATA,
    [OP_Concat] = EVERY,
    [OP_Pad] = {ROLE_FOLLOWS, AT(0) | AT(2)},
    [OP_ScatterElements] = {ROLE_FOLLOWS, AT(0) | AT(2)},
    [OP_ScatterND] = {ROLE_FOLLOWS, AT(0) | AT(2)},

    /* Their results are no floats, so following only saves a Cast. */
    [OP_ArgMax] = DATA, [OP_ArgMin] = DATA, [OP_Cast] = DATA, [OP_IsNaN] = DATA, [OP_Shape] = DATA,

    [OP_CumSum] = GROWING, [OP_Exp] = GROWING, [OP_Pow] = GROWING, [OP_Range] = GROWING,
    [OP_Reciprocal] = GROWING, [OP_ReduceL1] = GROWING, [OP_ReduceL2] = GROWING,
    [OP_ReduceProd] = GROWING, [OP_ReduceSum] = GROWING, [OP_ReduceSumSquare] = GROWING,
    [OP_Cos] = {.effect = RANGE_RESETS}, [OP_Sin] = {.effect = RANGE_RESETS},
};
/* clang-format on */
