/* Between float32 and float16, rounded to nearest with ties to even. */
#ifndef WEIGHTS_HALF_H
#define WEIGHTS_HALF_H

#include <stddef.h>

/* Uses F16C where the processor has it. Neither buffer need be aligned. */
void floats_to_halves(void *halves, const void *floats, size_t count);

/* The same bits, NaNs included, on any processor. */
void floats_to_halves_portable(void *halves, const void *floats, size_t count);

void halves_to_floats(void *floats, const void *halves, size_t count);

#endif
