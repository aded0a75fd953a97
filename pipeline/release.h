/* Puts a finished model and its data files in their place. Whatever fails, and whenever the process
 * dies, the model there is the old one or the new one, with its own weights. */
#ifndef PIPELINE_RELEASE_H
#define PIPELINE_RELEASE_H

#include "pipeline/settings.h"
#include "support/problem.h"

typedef struct {
    const JobSettings *settings;
    const char *draft; /* under the output's name, in a scratch folder beside that */
    bool has_data;
    const char *output;
    const char *original; /* the result is no more readable than this model */
    Problem *problem;
} Release;

/* Refuses to replace what is no regular file, or what another model keeps its weights in. */
bool release_check(const Release *release);

/* Checks so too. */
bool release_model(const Release *release);

#endif
