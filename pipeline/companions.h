/* The files of a folder that are neither models nor their data, and come back as they are. */
#ifndef PIPELINE_COMPANIONS_H
#define PIPELINE_COMPANIONS_H

#include "pipeline/contents.h"

uint64_t companions_size(const Contents *contents);

/* Fails where a result already has a file's name. */
bool companions_copy(const Contents *contents, const char *input, const char *output,
                     const Progress *progress, Problem *problem);

#endif
