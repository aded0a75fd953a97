/* Under beams=shared each model is changed by itself, but a decoder's steps must agree on the rows
 * of their cache. Verification would not tell, as its chains repeat no rows. */
#ifndef PIPELINE_SHARED_BEAMS_H
#define PIPELINE_SHARED_BEAMS_H

#include "pipeline/program.h"

/* Fails where a result in `folder` makes a cache with fewer rows than the next one needs. */
bool shared_beams_check(const Pipeline *pipeline, const char *folder, const FileList *models,
                        Problem *problem);

#endif
