#ifndef SUPPORT_CLOCK_H
#define SUPPORT_CLOCK_H

#include "support/text.h"

/* Seconds on a clock that never steps: for durations and deadlines. */
double clock_seconds(void);

/* Milliseconds since 1970: for what is stored or shown. */
int64_t clock_unix_ms(void);

/* RFC 3339 in UTC, such as "2025-07-31T08:27:32.080Z". */
ShortText clock_format(int64_t unix_ms);

void clock_sleep(double seconds);

#endif
