/* The second moments of a MatMul's activations, in memory that grows only with their channels: the
 * mean square of each, and the directions in which they move together most. */
#ifndef PIPELINE_CALIBRATE_SKETCH_H
#define PIPELINE_CALIBRATE_SKETCH_H

#include <stdbool.h>
#include <stddef.h>

typedef struct Sketch Sketch;

/* One block, for free(). NULL when out of memory. */
Sketch *sketch_new(size_t channels);

/* Takes in the rows of one sample, but for those that are zeros. False if one is not finite. */
bool sketch_add(Sketch *sketch, const float *rows, size_t count);

/* Whether it has had no row but zeros. */
bool sketch_is_empty(const Sketch *sketch);

/* The numbers of a CHOICE_MOMENTS, for free(). NULL when out of memory. */
char *sketch_spell(Sketch *sketch, size_t n_directions);

/* The digit of a CHOICE_SURGE. */
char sketch_surge(const Sketch *sketch);

#endif
