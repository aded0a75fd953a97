/* Which nodes need all the digits of float32, under any precision: those whose small errors a later
 * node would magnify, and those that compute on a raw input. */
#ifndef RULES_PRECISION_DIGITS_H
#define RULES_PRECISION_DIGITS_H

#include "rewrite/rule.h"

/* Declines a node whose results reach a Log, a rounding or a size. */
bool need_no_magnifier(Match *m, const Node *node);

/* The same, and declines a node that needs all of a raw input. */
bool need_spare_digits(Match *m, const Node *node);

/* The same for a recurrent layer. */
bool need_steady_input(Match *m, const Node *layer);

/* Whether it is a product that stays in float32 for what it reads. Its result may be as large. */
bool multiplies_raw_input(Match *m, const Node *node);

/* Whether it is a gated layer before a vocoder, as in the flow of VITS. Those decide the pitch,
 * whose least error adds up in the phase of the wave. */
bool sets_pitch(Match *m, const Node *layer);

#endif
