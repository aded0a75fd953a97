/* Patterns: constant data that reads like the expression it matches.
 *
 * The matcher tries both orders of a commutative operator's inputs and every alternative, with
 * full backtracking, and offers each complete binding to the rule until one is accepted. */
#ifndef REWRITE_PATTERN_H
#define REWRITE_PATTERN_H

#include "ir/ops.h"

#define MAX_SLOTS 12

typedef enum { PAT_END, PAT_VAR, PAT_SCALAR, PAT_NUM, PAT_OP, PAT_EITHER } PatKind;

typedef struct Pat {
    PatKind kind;
    Op op;
    int slot; /* one slot is one value; slot 0 binds nothing */
    double number;
    const struct Pat *args;
} Pat;

/* clang-format off */
#define ARGS(...)     .args = (const Pat[]){__VA_ARGS__, {.kind = PAT_END}}
#define VAR(s)        {.kind = PAT_VAR, .slot = (s)}
#define SCALAR(s)     {.kind = PAT_SCALAR, .slot = (s)} /* any constant of one element */
#define NUM(v)        {.kind = PAT_NUM, .number = (v)}  /* this constant of one element */
#define OP(o, ...)    {.kind = PAT_OP, .op = OP_##o, ARGS(__VA_ARGS__)} /* its leading inputs */
#define AS(s, o, ...) {.kind = PAT_OP, .op = OP_##o, .slot = (s), ARGS(__VA_ARGS__)}
#define EITHER(...)   {.kind = PAT_EITHER, ARGS(__VA_ARGS__)}

/* A part with a name: static const Pat part[] = CHOICES(...), which ONE_OF(part) then stands for.
 * Use it rather than nesting deeply, at which clang-tidy takes exponential time. */
#define CHOICES(...)  {__VA_ARGS__, {.kind = PAT_END}}
#define ONE_OF(part)  {.kind = PAT_EITHER, .args = (part)}
/* clang-format on */

#endif
