/* Rows that a beam search repeats, and that a result under beams=shared holds once. */
#ifndef PIPELINE_RUNNER_BEAMS_H
#define PIPELINE_RUNNER_BEAMS_H

#include "pipeline/runner/array.h"

/* A new value with each row `beams` times in a run. NULL for what has no rows of numbers. */
OrtValue *beams_repeat(Runtime *runtime, OrtValue *value, size_t beams);

/* The same for a cache with fewer rows than `whole`, up to those. NULL for any other value. */
OrtValue *beams_unshare(Runtime *runtime, OrtValue *cache, OrtValue *whole);

#endif
