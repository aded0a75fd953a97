#ifndef RULES_PRECISION_INT8_CONV_H
#define RULES_PRECISION_INT8_CONV_H

#include "rewrite/rule.h"

/* Whether the quantized Conv has a scale for each patch of its input, and not one for each image.
 */
bool scales_each_patch(const Node *conv);

#endif
