#include "server/cli/ort_flags.h"

#include "pipeline/options.h"

#include <string.h>

typedef enum { OPTION, NOT_NEEDED, REFUSED } Treatment;

typedef struct {
    const char *name;
    const char *value; /* NULL for a switch; "N" or "NAME" for any value; else that one alone */
    Treatment treatment;
    const char *text; /* the option as "name=value", the reason, or what to use instead */
} OrtFlag;

#define FROM_THE_GRAPH "onnxfuse reads it from the graph"
#define OWN_SHAPES "onnxfuse proves shapes itself, and runs no such step"
#define AT_LOAD "ONNX Runtime applies its own optimizations as it loads the result"
#define ANY_MASK "the result is right for any mask"

/* Of the rows for one flag, the first that fits counts. */
static const OrtFlag table[] = {
    {"use_gpu", NULL, OPTION, "target=cuda"},
    {"provider", "cuda", OPTION, "target=cuda"},
    {"provider", "tensorrt", OPTION, "target=onnx"},
    {"provider", "dml", OPTION, "target=onnx"},
    {"provider", "rocm", OPTION, "target=onnx"},
    {"provider", "migraphx", OPTION, "target=onnx"},
    {"float16", NULL, OPTION, "precision=fp16"},
    {"input_int32", NULL, OPTION, "input_type=int32"},
    {"use_external_data_format", NULL, OPTION, "storage=external"},
    {"convert_to_packing_mode", NULL, OPTION, "force=padded-tokens"},
    {"disable_attention", NULL, OPTION, "disable=attention"},
    {"disable_rotary_embeddings", NULL, OPTION, "disable=rotary"},
    {"disable_layer_norm", NULL, OPTION, "disable=layer-norm,rms-norm"},
    {"disable_skip_layer_norm", NULL, OPTION, "disable=skip-layer-norm"},
    {"disable_embed_layer_norm", NULL, OPTION, "disable=embed-layer-norm"},
    {"disable_gelu", NULL, OPTION, "disable=gelu"},
    {"disable_bias_gelu", NULL, OPTION, "disable=bias-gelu"},
    {"disable_bias_splitgelu", NULL, OPTION, "disable=bias-split-gelu"},
    {"disable_bias_add", NULL, OPTION, "disable=bias-add"},
    {"disable_group_norm", NULL, OPTION, "disable=group-norm"},
    {"disable_skip_group_norm", NULL, OPTION, "disable=skip-group-norm"},
    {"disable_nhwc_conv", NULL, OPTION, "disable=nhwc-conv"},
    {"disable_bias_skip_layer_norm", NULL, OPTION, "avoid=skip-bias"},
    {"disable_packed_qkv", NULL, OPTION, "avoid=interleaved"},
    {"disable_packed_kv", NULL, OPTION, "avoid=interleaved"},
    {"use_multi_head_attention", NULL, OPTION, "avoid=packed"},
    {"model_type", "NAME", NOT_NEEDED, FROM_THE_GRAPH},
    {"num_heads", "N", NOT_NEEDED, FROM_THE_GRAPH},
    {"hidden_size", "N", NOT_NEEDED, FROM_THE_GRAPH},
    {"opt_level", "0", NOT_NEEDED, AT_LOAD},
    {"opt_level", "1", NOT_NEEDED, AT_LOAD},
    {"disable_shape_inference", NULL, NOT_NEEDED, OWN_SHAPES},
    {"disable_symbolic_shape_infer", NULL, NOT_NEEDED, OWN_SHAPES},
    {"use_raw_attention_mask", NULL, NOT_NEEDED, ANY_MASK},
    {"convert_attribute", NULL, NOT_NEEDED, "Constant nodes always become initializers"},
    {"opt_level", "N", REFUSED,
     "leave it out, and set the session's graph_optimization_level: " AT_LOAD},
    {"provider", "NAME", REFUSED,
     "with --use_gpu, name cuda, tensorrt, dml, rocm or migraphx, or use --target"},
    {"only_onnxruntime", NULL, REFUSED,
     "set optimized_model_filepath in ONNX Runtime's SessionOptions instead"},
    {"use_mask_index", NULL, REFUSED,
     "leave it out: " ANY_MASK ", and --tokens unpadded skips the padding"},
    {"no_attention_mask", NULL, REFUSED,
     "it would change the result; export the model without attention_mask"},
    {"enable_gelu_approximation", NULL, REFUSED,
     "it would change the result; for a lossy one, use --precision"},
    {"enable_gemm_fast_gelu", NULL, REFUSED, "only ROCm has that operator; use --target onnx"},
    {"use_group_norm_channels_first", NULL, REFUSED,
     "use --disable_nhwc_conv --disable_group_norm to stay channels-first"},
};

static bool is_placeholder(const char *value)
{
    return value && *value == 'N';
}

/* A provider also goes by its full name, such as CUDAExecutionProvider. */
static bool names_value(const char *value, const char *known)
{
    size_t length = strlen(known);

    return strncasecmp(value, known, length) == 0 &&
           (!value[length] || strcasecmp(value + length, "ExecutionProvider") == 0);
}

/* Any row of that name, where `value` is NULL. */
static const OrtFlag *find(const char *name, const char *value)
{
    for (const OrtFlag *row = table; row < table + COUNT(table); row++)
        if (strcmp(row->name, name) == 0 &&
            (!value || !row->value || is_placeholder(row->value) || names_value(value, row->value)))
            return row;
    return NULL;
}

bool ort_flags_has(const char *name)
{
    return find(name, NULL) != NULL;
}

const char *ort_flags_complete(const char *start)
{
    static const char *const shared[] = {"input", "output", "verbose"};
    const char *found = NULL;
    bool is_unique = true;

    for (size_t i = 0; i < COUNT(shared) + COUNT(table); i++) {
        const char *name = i < COUNT(shared) ? shared[i] : table[i - COUNT(shared)].name;
        if (!text_starts_with(name, start))
            continue;
        is_unique &= !found || strcmp(found, name) == 0;
        found = name;
    }
    return is_unique ? found : NULL;
}

bool ort_flags_is_switch(const char *name)
{
    return strcmp(name, "verbose") == 0 || (ort_flags_has(name) && !find(name, NULL)->value);
}

/* The last value of a flag, or NULL where it is not given. */
static const char *value_of(const Arguments *arguments, const char *name)
{
    for (size_t i = arguments->count; i--;)
        if (strcmp(arguments->items[i].name, name) == 0)
            return arguments->items[i].value;
    return NULL;
}

/* Of these options the last value wins, which would drop the other flag. */
static bool check_agreement(const Arguments *arguments, const OrtFlag *row, Problem *problem)
{
    static const char *const single[] = {"target", "precision", "input_type", "storage"};

    for (size_t i = 0; i < COUNT(single); i++) {
        const char *meant = text_after(row->text, single[i]), *own = value_of(arguments, single[i]);
        if (meant && own && strcasecmp(meant + 1, own) != 0)
            return FAIL(problem, PROBLEM_INVALID_OPTION,
                        "--%s means %s, which contradicts --%s %s; leave one out", row->name,
                        row->text, single[i], own);
    }
    return true;
}

/* --use_gpu stands for cuda only where no other flag says which GPU. */
static bool is_refined(const Arguments *arguments, const OrtFlag *row)
{
    return strcmp(row->name, "use_gpu") == 0 &&
           (value_of(arguments, "provider") || value_of(arguments, "target"));
}

static bool translate(const Arguments *arguments, const OrtFlag *row, json_t *options,
                      Problem *problem)
{
    if (strcmp(row->name, "provider") == 0 && !value_of(arguments, "use_gpu")) {
        fputs("onnxfuse: --provider counts only with --use_gpu, so it has no effect\n", stderr);
        return true;
    }
    if (row->treatment == REFUSED)
        return FAIL(problem, PROBLEM_INVALID_OPTION, "--%s cannot be honoured; %s", row->name,
                    row->text);
    if (row->treatment == NOT_NEEDED) {
        fprintf(stderr, "onnxfuse: --%s is not needed: %s\n", row->name, row->text);
        return true;
    }
    return is_refined(arguments, row) ||
           (check_agreement(arguments, row, problem) &&
            (json_array_append_new(options, json_string(row->text)) == 0 || FAIL_MEMORY(problem)));
}

static bool check_gpu(const Arguments *arguments, Problem *problem)
{
    const char *target = value_of(arguments, "target");

    return !value_of(arguments, "use_gpu") || !target || strcasecmp(target, "cpu") != 0 ||
           FAIL(problem, PROBLEM_INVALID_OPTION,
                "--use_gpu contradicts --target cpu; leave one out");
}

/* The target cpu refuses fp16, and a result for cuda may load nowhere else. */
static bool place_float16(const Arguments *arguments, json_t *options, Problem *problem)
{
    if (!value_of(arguments, "float16") || value_of(arguments, "use_gpu") ||
        value_of(arguments, "target"))
        return true;
    fputs("onnxfuse: --float16 without --use_gpu gives standard operators only (target=onnx); add "
          "--use_gpu for the fused ones of CUDA\n",
          stderr);
    return options_add(options, "target", "onnx", problem);
}

bool ort_flags_translate(const Arguments *arguments, json_t *options, Problem *problem)
{
    for (size_t i = 0; i < arguments->count; i++) {
        const OrtFlag *row = find(arguments->items[i].name, arguments->items[i].value);
        if (row && !translate(arguments, row, options, problem))
            return false;
    }
    return check_gpu(arguments, problem) && place_float16(arguments, options, problem);
}

static json_t *describe(const char *name, const char *value, json_t *help)
{
    return json_pack("{ss ss* so sb}", "name", name, "placeholder", value, "help", help, "verbatim",
                     true);
}

json_t *ort_flags_describe(void)
{
    json_t *flags =
        json_pack("[oo]", describe("input", "PATH", json_string("the same as IN")),
                  describe("verbose", NULL, json_string("print the report on standard error")));

    for (const OrtFlag *row = table; row < table + COUNT(table); row++)
        if (row->treatment != REFUSED)
            json_array_append_new(
                flags,
                describe(row->name, row->value,
                         json_sprintf(
                             "%s%s", row->treatment == OPTION ? "--" : "not needed: ", row->text)));
    return flags;
}
