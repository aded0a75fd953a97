/* Elementwise operators on one element, known either as a number or as a polynomial. */
#ifndef FACTS_ARITHMETIC_H
#define FACTS_ARITHMETIC_H

#include "facts/facts.h"

#define MAX_OPERANDS 3

/* The result, rounded to the node's output type. False where it might differ from a runtime's:
 * on overflow and division by zero, and for functions that no standard rounds exactly, since a
 * last bit can decide an index. */
bool compute_number(const Node *node, const Number operands[MAX_OPERANDS], Number *result);

/* For integer and bool results; NULL where it is not decided. */
const Sym *compute_sym(const Node *node, const Sym *const operands[MAX_OPERANDS]);

#endif
