/* Keeps the channels last from one integer convolution to the next. */
#ifndef RULES_PRECISION_INT8_LAYOUT_H
#define RULES_PRECISION_INT8_LAYOUT_H

#include "rewrite/rule.h"

/* Of a value whose channels are its second axis. It undoes emit_channels_first. */
Value *emit_channels_last(Match *m, Value *value);

/* A Transpose back, which the rule int8-layout then moves on past the nodes that follow. */
Value *emit_channels_first(Match *m, Value *value);

/* Whether the value comes from a convolution that may be an integer one, or goes to such alone,
 * through nodes that work in either layout. */
bool may_come_channels_last(const Match *m, const Value *value);
bool may_stay_channels_last(const Value *value);

#endif
