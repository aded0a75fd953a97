/* The operator table. */
#ifndef IR_OPS_H
#define IR_OPS_H

#include <stdbool.h>

#define CONTRIB_DOMAIN "com.microsoft"

typedef enum {
    OP_None, /* ends a list of operators */
    OP_Unknown,
    OP_Return, /* the pseudo-node that uses a graph's outputs */
#define STANDARD(type, ...) OP_##type,
#define CONTRIB(name, ...) OP_##name,
#include "ir/ops.def"
    OP_COUNT
} Op;

enum {
    ELEMENTWISE = 1 << 0, /* an output element depends only on the inputs broadcast to its place */
    COMMUTES = 1 << 1,
    VARIADIC = 1 << 2, /* every input is required */
    RESHAPES = 1 << 3, /* the elements of input 0 in their order, under another shape */
    REDUCES = 1 << 4,
    MAY_BE_RANDOM = 1 << 5
};

typedef struct {
    const char *type;
    const char *qualified; /* with the domain, as the report names it */
    bool contrib;
    int required_inputs;
    unsigned flags;
} OpInfo;

extern const OpInfo op_table[OP_COUNT];

static inline bool op_has(Op op, unsigned flag)
{
    return op_table[op].flags & flag;
}

bool domain_is_standard(const char *domain);
Op op_find(const char *domain, const char *type);

#endif
