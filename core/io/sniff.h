/* Recognizes the files that people send in place of a model. */
#ifndef IO_SNIFF_H
#define IO_SNIFF_H

#include "weights/source.h"

/* What the file is and what to do about it; NULL if it is none of the usual mix-ups. */
const char *sniff_mix_up(const Source *file);

bool sniff_lfs_pointer(const Source *file);

#endif
