/* The names by which loaders fetch a model's weights from a hub, without looking into the model. */
#ifndef PIPELINE_DATA_NAMES_H
#define PIPELINE_DATA_NAMES_H

#include "support/files.h"

#define MAX_DATA_NAMES 100 /* as in transformers.js */

/* With none, the result's weights are in its own name with ".data". */
typedef struct {
    const char *at[MAX_DATA_NAMES];
    size_t count;
} DataNames;

/* Those among a model's data files that its result must have too. They point into `data`. */
DataNames data_names_to_keep(const char *model, const FileList *data);

#endif
