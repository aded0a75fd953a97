/* Numbers for the sizes that only a run knows. They are for estimates, and prove nothing. */
#ifndef FACTS_USUAL_SIZES_H
#define FACTS_USUAL_SIZES_H

#include "facts/facts.h"

typedef struct {
    double batch;  /* for each size that is presumed to be one */
    double length; /* for every other */
    Map derived;   /* an atom that follows from others, to its number */
} UsualSizes;

/* For a size that is one atom: estimates take it for another, such as 0 for a rare thing. */
void usual_size_is(const Sym *size, const Sym *usual);

/* For an input's size. Where the graph shows it to be 8 * n, it is the usual one, and n is not. */
void usual_size_is_given(const Sym *size);

/* For a size that follows from lengths which are seldom under `least`. */
void usual_size_is_at_least(const Sym *size, int least);

/* The same for a side of an image, where `least` holds only for the sides of an input. */
void usual_size_is_side(const Sym *size, int least);

/* NULL counts as a length. */
double usual_size(UsualSizes *sizes, const Sym *size);

/* Of a value's elements; 0 for NULL, and where the rank is unknown. */
double usual_count(UsualSizes *sizes, const Value *value);

#endif
