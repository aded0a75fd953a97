/* Numbers for the sizes that only a run knows. They are for estimates, and prove nothing. */
#ifndef FACTS_USUAL_SIZES_H
#define FACTS_USUAL_SIZES_H

#include "facts/facts.h"

typedef struct {
    double batch;  /* for each size that is presumed to be one */
    double length; /* for every other */
    Map derived;   /* an atom that follows from others, to its number */
} UsualSizes;

/* For a size that is one atom, and counts something rare. */
void usual_size_is_zero(const Sym *size);

/* NULL counts as a length. */
double usual_size(UsualSizes *sizes, const Sym *size);

/* Of a value's elements; 0 for NULL, and where the rank is unknown. */
double usual_count(UsualSizes *sizes, const Value *value);

#endif
