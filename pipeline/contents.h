/* What each file of an export folder is: a model, a model's data, or a companion of theirs. */
#ifndef PIPELINE_CONTENTS_H
#define PIPELINE_CONTENTS_H

#include "pipeline/pipeline.h"
#include "pipeline/storage.h"

/* A zeroed one is empty. */
typedef struct {
    FileList files;
    FileList models; /* each with the size of its external data included */
    FileList data;
    Storage storage; /* which model has which of the data */
} Contents;

/* Fails where there is no model. Call contents_free whatever it returns. */
bool contents_read(const Pipeline *pipeline, const char *input, Contents *contents,
                   Problem *problem);

bool contents_is_companion(const Contents *contents, const FileEntry *file);

void contents_free(Contents *contents);

#endif
