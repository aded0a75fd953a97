/* Gives every value a name that is unique in the whole model, ahead of exporting it. */
#ifndef IO_NAMES_H
#define IO_NAMES_H

#include "ir/graph.h"

/* The main graph's inputs and outputs get their declared names, through an Identity where a value
 * cannot bear one itself. Other values and nodes keep theirs unless it is taken. */
void names_assign(Model *model);

#endif
