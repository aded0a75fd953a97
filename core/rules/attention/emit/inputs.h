/* Q, K and V as a fused operator takes them once they are projected, and the cache behind them. */
#ifndef RULES_ATTENTION_EMIT_INPUTS_H
#define RULES_ATTENTION_EMIT_INPUTS_H

#include "rules/attention/emit/emit.h"

typedef struct {
    Trail trail;
    Provenance origin;
    Number early_scale; /* from before a broadcast; origin.scale includes it */
    Value *past, *present;
    bool is_private; /* nothing else needs what lies between its origin and the product */
} Input;

bool operand_view(const Match *m, const Operand *operand, View *view);
Operand operand_at_own_length(Operand operand);

/* Finds one of the operands as [batch, length, heads * size], or declines. */
bool input_locate(Match *m, const Attention *attention, int operand, Input *input);

/* Goes back to the new keys and values, where the fused node can make the presents from them. */
bool inputs_take_cache(const Match *m, Input inputs[N_OPERANDS]);

/* Keys and values that are split into heads already, as a stored cache is, can be taken as they
 * are. */
bool inputs_take_heads_first(Match *m, Input inputs[N_OPERANDS]);

/* Goes back behind the projections' biases, and gives those as one vector; or NULL. */
Value *inputs_take_biases(Match *m, const Attention *attention, Input inputs[N_OPERANDS],
                          const Mask *mask);

Value *input_emit(Match *m, const Input *input);

#endif
