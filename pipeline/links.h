/* The exact pairs of a program: for each input, the output that most likely feeds it. */
#ifndef PIPELINE_LINKS_H
#define PIPELINE_LINKS_H

#include "pipeline/program.h"

/* Sets the program's links from its ports. An input has at most one from another model. A cache
 * may have one from its own model too. */
bool links_find(Program *program, const Progress *progress, Problem *problem);

/* The report's "links". */
json_t *links_to_json(const Program *program);

#endif
