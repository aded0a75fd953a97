/* Sizes as options and settings spell them. */
#ifndef REQUEST_SIZE_H
#define REQUEST_SIZE_H

#include <stdbool.h>

/* Such as "500MB", "1.5GiB" or "4096". False for any other text. */
bool size_parse(const char *text, double *bytes);

#endif
