/* The operator schema, which ops.def fills in. */
#ifndef IR_OPS_H
#define IR_OPS_H

#include <stdbool.h>
#include <stdint.h>

#define CONTRIB_DOMAIN "com.microsoft"
#define NO_OPSET INT32_MAX

typedef enum {
    OP_None, /* ends a list of operators */
    OP_Unknown,
    OP_Return, /* the pseudo-node that uses a graph's outputs */
#define STANDARD(type, ...) OP_##type,
#define CONTRIB(name, ...) OP_##name,
#include "ir/ops.def"
    OP_COUNT
} Op;

/* The names of inputs and outputs, such as MHA_BIAS. */
#define INPUT(role, name, table) name
#define TAKES(...) enum { __VA_ARGS__ };
#define GIVES(...) enum { __VA_ARGS__ };
#define LIKE(name)
#include "ir/operands.def"

typedef enum {
    /* These share the element type of a float result. */
    INPUT_DATA,
    INPUT_WEIGHT,     /* the same for every row of the data */
    INPUT_GAIN,       /* a weight that multiplies each channel of a normalized result */
    INPUT_CACHE,      /* earlier keys or values, of which there may be none */
    INPUT_SCORE_BIAS, /* added to attention's scores */
    INPUT_LIMIT,      /* a bound or a divisor: it does not make the result huge by being so */
    /* These have types of their own. */
    INPUT_PARAMETER,
    INPUT_INDEX,
    INPUT_MASK,
    INPUT_LENGTH, /* a number of positions */
    INPUT_SIZES   /* sizes, offsets or axes */
} InputRole;

typedef struct {
    InputRole role;
    int table; /* of an index: the input whose rows it picks; else -1 */
} InputInfo;

enum {
    COMMUTES = 1 << 0,
    VARIADIC = 1 << 1, /* every input is required */
    MAY_BE_RANDOM = 1 << 2,
    RUNTIME_EXTRA = 1 << 3, /* ONNX Runtime has it before `since` too, though ONNX does not */

    /* Which elements of the data an element of the result depends on. */
    ELEMENTWISE = 1 << 4, /* those that are broadcast to its place */
    MOVES = 1 << 5,       /* it is one of them */
    RESHAPES = 1 << 6,    /* the same, and they keep their order */
    REDUCES = 1 << 7,
    ROW_WISE = 1 << 8, /* its own row: the last axis, or those from the `axis` attribute on */
    ATTENDS = 1 << 9,  /* its own query, and the keys and values that are not masked */

    /* Under precision=fp16. With neither flag, the operator stays in float32. */
    HALF_LEADS = 1 << 10,   /* it is worth Casts of its own */
    HALF_FOLLOWS = 1 << 11, /* it goes along where an input is float16 already, or is a weight */

    /* How large the result is. With neither flag, as large as the operands. */
    GROWS = 1 << 12,   /* sums, powers and quotients, which may outgrow float16 */
    BOUNDED = 1 << 13, /* small, whatever the operands */

    MULTIPLIES = 1 << 14,   /* it sums products, which is where a model's time goes */
    STAYS_FINITE = 1 << 15, /* it has no pole, and no operand outside its domain */
    COMPARES = 1 << 22,     /* so that a NaN may leave no trace in its result */
    KNOWS_PLACES = 1 << 16, /* it holds positions or sizes in inputs that no axis runs through */

    /* What it makes of a small error in its operand. */
    ROUNDS = 1 << 17,      /* a whole step */
    LOGARITHM = 1 << 18,   /* a large one, where the operand is small too */
    EXPONENTIAL = 1 << 19, /* a small share of the result, however small that is */
    CENTRES = 1 << 20,     /* it takes a channel's mean away, and leaves the error */

    RECTIFIES = 1 << 21 /* it takes magnitudes or powers, as a spectrum does */
};

/* How the axes of a result run through the operands, where the flags do not say it all. */
typedef enum {
    AXES_BY_FLAGS,
    AXES_BROADCAST,
    AXES_PERMUTED,
    AXES_SLICED,   /* those that its `axes` leave alone run through */
    AXES_BUT_ONE,  /* all but the attribute `axis` */
    AXES_LESS_ONE, /* that one is reduced */
    AXES_BUT_LAST,
    AXES_GATHERED,   /* the indices' axes stand in place of `axis` */
    AXES_OF_QUERIES, /* attention whose queries are an input of their own */
    /* Kinds of ROW_WISE. */
    AXES_OF_SOFTMAX, /* whose `axis` has meant two things */
    AXES_OF_STACKS,  /* the weights may be a stack of matrices, and need not be constant */
    AXES_OF_BLOCKS   /* the weights are one matrix, stored with more axes */
} AxisRule;

/* How the work follows from the sizes: see target/work.c. */
typedef enum {
    WORK_BY_FLAGS, /* it reads its inputs and writes its outputs; a product is one of matrices */
    WORK_OF_NOTHING,
    WORK_OF_MATRICES,
    WORK_OF_FILTERS,   /* a filter for each element of the result */
    WORK_OF_SPREADING, /* one for each element of the data */
    WORK_OF_EQUATION,
    WORK_OF_STEPS, /* both matrices of a recurrent layer, for each step */
    WORK_OF_ATTENTION,
    /* Fused kernels with a speed of their own. */
    WORK_OF_PACKED_ATTENTION,
    WORK_OF_GROUPED_QUERY,
    WORK_OF_SKIP_LAYER_NORM,
    WORK_OF_SKIP_RMS_NORM,
    WORK_OF_BIASED_GELU,
    WORK_OF_EMBEDDING
} WorkRule;

/* Where the last required operand gives a finite result. */
typedef enum {
    DOMAIN_ALL,
    DOMAIN_NONZERO,
    DOMAIN_POSITIVE,
    DOMAIN_NOT_NEGATIVE,
    DOMAIN_NARROW,  /* some interval that no fact can prove */
    DOMAIN_OF_POWER /* of the first operand, by the exponent */
} Domain;

typedef enum {
    PROVIDER_CPU,
    PROVIDER_CUDA,
    PROVIDER_ONNX,
    PROVIDER_WEBGPU,
    PROVIDER_COUNT
} ProviderId;

typedef struct {
    const char *type;
    const char *qualified; /* with the domain, as the report names it */
    bool contrib;
    int required_inputs;
    const InputInfo *inputs; /* read through op_input */
    int n_inputs;
    Op like;
    unsigned flags;
    AxisRule axes;
    Domain domain;
    WorkRule work;
    int since;        /* the first opset in which it has the meaning that rules use */
    int half_since;   /* the first with a float16 kernel */
    int kernel_until; /* the first for which ONNX Runtime has none at all; or 0 */

    /* A bit for each element type. With none at all, it is a basic operator that runs anywhere.
     * The CPU provider runs a float16 node in float32 where it has no kernel, fused or not. */
    uint32_t kernels[PROVIDER_COUNT];
} OpInfo;

extern const OpInfo op_table[OP_COUNT];

static inline bool op_has(Op op, unsigned flag)
{
    return op_table[op].flags & flag;
}

/* An input that the row does not list is a parameter. */
InputInfo op_input(Op op, int index);

/* The index of the input with this role; -1 if there is none. */
int op_input_with(Op op, InputRole role);

static inline bool role_shares_type(InputRole role)
{
    return role < INPUT_PARAMETER;
}

/* Whether the row lists its kernels, as those of the fused operators do. */
bool op_lists_kernels(Op op);

bool domain_is_standard(const char *domain);
Op op_find(const char *domain, const char *type);

#endif
