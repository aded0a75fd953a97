/* An export folder: any number of models, their external data, and other files alongside. */
#ifndef PIPELINE_FOLDER_H
#define PIPELINE_FOLDER_H

#include "pipeline/pipeline.h"
#include "support/files.h"

bool folder_is_model_name(const char *path);

/* Adds the external data files of the model at `path` in `folder`, as paths within `folder`. */
bool folder_add_data_files(const JobSettings *settings, const Progress *progress,
                           const char *folder, const char *path, FileList *data, Problem *problem);

/* Optimizes each model of `input` into the same place in `output`, and copies the other files. */
bool folder_optimize(const Pipeline *pipeline, const char *input, const char *output,
                     JobResult *result, Problem *problem);

#endif
