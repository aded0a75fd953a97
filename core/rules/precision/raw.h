/* Which values are still an input of unknown range: no norm or trained layer has come between. */
#ifndef RULES_PRECISION_RAW_H
#define RULES_PRECISION_RAW_H

#include "rewrite/rule.h"

/* From the least doubtful to the most. A result has the highest of its operands'. */
typedef enum {
    RAW_NOT,
    RAW_SCALED, /* a factor or a Log may have brought it to a scale of 1 */
    RAW_UNSCALED,
    RAW_FILTERED, /* by a product that filters_signal */
    RAW_SPECTRUM  /* its magnitudes or powers were taken */
} Rawness;

/* The first call works through the whole model, and so does one for a node that was made since. */
Rawness rawness_of_operands(Match *m, const Node *node);

/* Whether the node mixes its raw operands, if any, into others that the model has computed. */
bool joins_activations(Match *m, const Node *node);

/* Whether the product runs along a waveform, or the magnitudes of its result are taken. */
bool filters_signal(Match *m, const Node *product);

#endif
