/* Elementwise arithmetic as a polynomial in two chosen values, x and t. Two spellings of one
 * formula, such as 0.5*x*(1+t) and x/2 + t*(x*0.5), have the same coefficients. */
#ifndef FACTS_FORMULA_H
#define FACTS_FORMULA_H

#include "facts/facts.h"

#define MAX_X_POWER 3
#define MAX_FORMULA_NODES 16

typedef struct {
    double of[MAX_X_POWER + 1][2]; /* the coefficient of x^i t^k */
} Formula;

typedef struct {
    const Value *x, *t; /* t may be NULL */
    int n_nodes;
    Node *nodes[MAX_FORMULA_NODES]; /* those that the formulas read so far went through */
} FormulaReader;

bool is_arithmetic(Op op);

/* False if `value` depends on anything but x, t and constants of one element. */
bool formula_read(FormulaReader *reader, const Value *value, Formula *formula);

/* Whether all coefficients agree within this relative error. */
bool formula_near(const Formula *a, const Formula *b, double tolerance);

#endif
