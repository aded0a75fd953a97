#include "target/target.h"

const Provider providers[PROVIDER_COUNT] = {
    {
        .id = PROVIDER_CPU,
        .name = "cpu",
        .refuses[PRECISION_FP16] = "that provider computes most float16 operators in float32, so "
                                   "the model would only get slower; use precision=int8",
        .max_heads = INT32_MAX,
        .widens_blocks = true,
        .takes_key_padding = true,
        .slows_scaled_query = true,
        .tiles_need_keys_until = RELEASE(1, 30, 0),
    },
    {
        .id = PROVIDER_CUDA,
        .name = "cuda",
        .hardware = HARDWARE_GPU,
        .refuses[PRECISION_INT8] = "that provider has no kernels for dynamic quantization, so the "
                                   "MatMuls would run on the CPU; use precision=fp16",
        .max_heads = 1024,
        .max_interleaved_width = 4096,
        .takes_key_padding = true,
        .appends_one_key_per_query = true,
        .bias_overflows = true,
        .ignores_half_scale = true,
        .bias_alignment = 8,
        .max_batch = 65535,
        .max_masked_keys = 12288,
        .has_device_memory = true,
        .sums_in_half_until = RELEASE(1, 30, 0),
        .max_group_channels = 512,
        .split_gelu_widths = {2560, 5120, 6144, 10240, 12288},
        .bias_add_widths = {320, 640, 1280},
    },
    {
        .id = PROVIDER_ONNX,
        .name = "onnx",
        .is_standard = true,
        .max_heads = INT32_MAX,
        .bias_overflows = true,
        .adds_bias_in_half = true,
    },
    {
        .id = PROVIDER_WEBGPU,
        .name = "webgpu",
        .hardware = HARDWARE_GPU,
        .refuses[PRECISION_INT8] = "that provider has no kernels for dynamic quantization, so the "
                                   "MatMuls would run on the CPU; use precision=fp16 or int4",
        .since = RELEASE(1, 24, 0),
        .max_heads = 256,
        .presents_need_past = true,
        .adds_bias_in_half = true,
        .flash_fails_from = 32,
        .has_device_memory = true,
        .only_reshapes_bools = true,
        .overflowing = {OP_AveragePool, OP_GlobalAveragePool, OP_ReduceMean, OP_Softplus},
        .split_gelu_widths = {2560, 5120, 10240},
        .bias_add_widths = {320, 640, 1280},
    },
};

Target target_new(const Provider *provider, Precision precision, int64_t opset)
{
    bool integer_products = precision == PRECISION_INT8 && !provider->is_standard;
    return (Target){provider,
                    precision,
                    opset,
                    OLDEST_RELEASE,
                    .multiplies_bytes = integer_products,
                    .transforms_filters =
                        provider->hardware == HARDWARE_CPU && precision == PRECISION_KEEP};
}

static uint32_t kernels_of(const Provider *provider, Op op)
{
    const OpInfo *info = &op_table[op];
    if (!provider->is_standard)
        return info->kernels[provider->id];
    return info->contrib || info->since == NO_OPSET
               ? 0
               : info->kernels[PROVIDER_CPU] | info->kernels[PROVIDER_CUDA];
}

bool provider_has(const Provider *provider, Op op)
{
    return kernels_of(provider, op);
}

Op target_choose(const Target *target, Op standard, Op twin)
{
    return target->provider->is_standard || target->opset >= op_table[standard].since ? standard
                                                                                      : twin;
}

const Provider *provider_for(const Target *target, Op op)
{
    for (int i = 0; !provider_has(target->provider, op) && i < PROVIDER_COUNT; i++) {
        if (provider_has(&providers[i], op))
            return &providers[i];
    }
    return target->provider;
}

TargetAnswer target_can_run(const Target *target, Op op, DType type)
{
    const Provider *provider = provider_for(target, op);
    if (target->opset < op_table[op].since &&
        (provider->is_standard || target->passes_checker || !op_has(op, RUNTIME_EXTRA)))
        return TARGET_LACKS_OPSET;
    if (!op_lists_kernels(op))
        return op_table[op].contrib && provider->is_standard ? TARGET_LACKS_TYPE : TARGET_RUNS;
    if (type <= 0 || type >= 32 || !(kernels_of(provider, op) >> type & 1))
        return TARGET_LACKS_TYPE;
    return provider == target->provider ? TARGET_RUNS : TARGET_LACKS_KERNEL;
}

bool target_runs_in_half(const Target *target, DType type)
{
    return type == DT_FLOAT16 || (type == DT_FLOAT && target->precision == PRECISION_FP16);
}

bool target_overflows_in(const Target *target, Op op)
{
    const Op *listed = target->provider->overflowing;
    while (*listed && *listed != op)
        listed++;
    return *listed != OP_None;
}

bool target_moves(const Target *target, DType type)
{
    return type != DT_BOOL || !target->provider->only_reshapes_bools;
}

const char *target_caveat(const Target *target, const Node *node)
{
    bool sums = node->op == OP_SkipLayerNormalization || node->op == OP_EmbedLayerNormalization ||
                node->op == OP_SkipSimplifiedLayerNormalization;
    if (!sums || node->outputs[0]->type != DT_FLOAT16 ||
        target->runtime >= target->provider->sums_in_half_until)
        return NULL;
    return "the rows that a fused norm adds up have a root mean square under 255; ONNX Runtime "
           "before 1.30 may sum their squares in float16, and give zeros past that";
}

bool width_listed(const int64_t *widths, int64_t width)
{
    while (*widths && *widths != width)
        widths++;
    return *widths != 0;
}
