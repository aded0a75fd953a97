#include "support/clock.h"

#include <poll.h>
#include <time.h>

double clock_seconds(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

int64_t clock_unix_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

ShortText clock_format(int64_t unix_ms)
{
    time_t seconds = unix_ms / 1000;
    struct tm parts;
    ShortText stamp;

    strftime(stamp.text, sizeof stamp.text, "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
    text_append(stamp.text, sizeof stamp.text, ".%03dZ", (int)(unix_ms % 1000));
    return stamp;
}

void clock_sleep(double seconds)
{
    poll(NULL, 0, (int)(seconds * 1000));
}
