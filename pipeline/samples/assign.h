/* Which models of a folder get which of the user's sets of inputs. */
#ifndef PIPELINE_SAMPLES_ASSIGN_H
#define PIPELINE_SAMPLES_ASSIGN_H

#include "pipeline/program.h"

/* The samples, as in find.h: those that the pipeline's `feeds` names, or else those among the
 * folder's `files`. NULL on failure. */
json_t *samples_of_folder(const Pipeline *pipeline, const char *folder, const FileList *files,
                          const Program *program, Problem *problem);

#endif
