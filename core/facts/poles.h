/* Nodes that can make an infinity or a NaN of finite operands, other than by an overflow. */
#ifndef FACTS_POLES_H
#define FACTS_POLES_H

#include "facts/facts.h"

/* False where the operand is proved to stay inside the operator's domain, as by an epsilon. */
bool has_pole(const Node *node);

#endif
