/* Constant evaluation. */
#ifndef FACTS_EVALUATE_H
#define FACTS_EVALUATE_H

#include "facts/facts.h"

/* The tensor that this output always holds, or NULL. Its shape and type must be known. */
const Tensor *evaluate_output(const Node *node, int output);

#endif
