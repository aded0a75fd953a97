/* Where a job's result will run. Every node that a rule emits passes through its one target, and
 * rules ask it what can run, never for a provider's name. cost.h says what pays. */
#ifndef TARGET_TARGET_H
#define TARGET_TARGET_H

#include "ir/graph.h"
#include "target/release.h"

typedef enum { HARDWARE_CPU, HARDWARE_GPU } Hardware;

typedef enum {
    PRECISION_KEEP,
    PRECISION_FP16,
    PRECISION_INT8,
    PRECISION_INT4,
    PRECISION_COUNT
} Precision;

/* What an ONNX Runtime provider's kernels take, beyond the element types in ops.def. One row stands
 * for every other runtime. */
typedef struct {
    ProviderId id;
    const char *name;
    Hardware hardware;                    /* whose rates in costs.def hold */
    bool is_standard;                     /* it has just the operators that ONNX defines */
    const char *refuses[PRECISION_COUNT]; /* why a precision makes no sense here, or NULL */
    Release since;                        /* the oldest that it is known in; 0 for any */

    int64_t max_heads;
    int64_t max_interleaved_width;  /* of float16 Q, K and V packed into one input; 0 for none */
    bool widens_blocks;             /* its fast 4-bit and 8-bit kernels are right in float32 only */
    bool takes_key_padding;         /* as an input of attention, beside a bias */
    bool presents_need_past;        /* without one, attention leaves them unwritten */
    bool appends_one_key_per_query; /* to a past, however many new keys there are */
    bool slows_scaled_query;        /* its kernel for one query takes no scale but 1 */
    bool bias_overflows;            /* a kernel takes a bias of the lowest float for -inf */
    bool adds_bias_in_half;         /* so that a float16 mask rounds the scores away */
    bool ignores_half_scale;        /* a float16 kernel for sites without a mask does */
    Release tiles_need_keys_until;  /* its kernel for sites without a mask writes nothing else */
    int64_t bias_alignment;         /* of the lengths and head sizes that its fast kernel takes */
    int64_t max_batch, max_masked_keys; /* of attention; 0 for no limit */
    int64_t flash_fails_from; /* queries; 0 for never. See rules/attention/scores_output.c. */

    bool has_device_memory;     /* but computes sizes on the host */
    bool only_reshapes_bools;   /* it has no Squeeze or Transpose for them */
    Release sums_in_half_until; /* in float16 SkipLayerNormalization and its kin */
    Op overflowing[5]; /* in float16, where a step inside them does; it ends with OP_None */

    int64_t max_group_channels;
    int64_t split_gelu_widths[6]; /* each list ends with 0 */
    int64_t bias_add_widths[4];
} Provider;

extern const Provider providers[PROVIDER_COUNT];

typedef struct {
    const Provider *provider;
    Precision precision; /* the driver turns the lossy rules on by it */
    int64_t opset;
    Release runtime; /* the oldest in which the result must be right */

    bool passes_checker;   /* no operator of ONNX Runtime's own in the default domain */
    bool multiplies_bytes; /* its products by weights will be integer ones */
    bool shares_beams;     /* its caller takes an encoder's cache with a row for each source */

    bool transforms_filters; /* its float32 convolutions may take forms with fewer products */
    uint64_t max_growth;     /* the bytes that such filters may add */
} Target;

Target target_new(const Provider *provider, Precision precision, int64_t opset);

typedef enum {
    TARGET_RUNS,
    TARGET_LACKS_OPSET,
    TARGET_LACKS_TYPE,
    TARGET_LACKS_KERNEL /* which another provider has */
} TargetAnswer;

/* `type` is that of the first output. */
TargetAnswer target_can_run(const Target *target, Op op, DType type);

/* Whether a node that is emitted in this type will be float16 in the result. */
bool target_runs_in_half(const Target *target, DType type);

/* Whether the operator's float16 kernel can overflow on the way to a result that fits. */
bool target_overflows_in(const Target *target, Op op);

/* Whether a Squeeze or a Transpose of this type stays on the device. */
bool target_moves(const Target *target, DType type);

/* What the user must know of a node that the target can run; or NULL. */
const char *target_caveat(const Target *target, const Node *node);

bool provider_has(const Provider *provider, Op op);

/* The standard operator, or ONNX Runtime's own twin of it where the opset is too old. */
Op target_choose(const Target *target, Op standard, Op twin);

/* The target's provider, or else the first that has the operator: whose limits a rule checks. */
const Provider *provider_for(const Target *target, Op op);

bool width_listed(const int64_t *widths, int64_t width);

#endif
