#include "target/release.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each release that began to load something newer. */
static const struct {
    Release release;
    int opset, ir_version;
} limits[] = {
    {OLDEST_RELEASE, 20, 9},     {RELEASE(1, 18, 0), 21, 10}, {RELEASE(1, 21, 0), 22, 10},
    {RELEASE(1, 23, 0), 23, 11}, {RELEASE(1, 24, 0), 25, 13}, {RELEASE(1, 25, 0), 26, 13},
    {RELEASE(1, 32, 0), 28, 14},
};

#define FIRST_UNKNOWN_RELEASE RELEASE(1, 33, 0)

Release release_parse(const char *text)
{
    int parts[3] = {0};
    for (int i = 0; i < 3; i++) {
        size_t digits = strspn(text, "0123456789");
        if (digits < 1 || digits > 3)
            return 0;
        parts[i] = (int)strtol(text, NULL, 10);
        text += digits;
        if (!*text && i > 0)
            return RELEASE(parts[0], parts[1], parts[2]);
        if (*text++ != '.')
            return 0;
    }
    return 0;
}

ReleaseName release_name(Release release)
{
    ReleaseName name;
    int major = release / RELEASE(1, 0, 0), minor = release / RELEASE(0, 1, 0) % 1000;
    if (release % 1000)
        snprintf(name.text, sizeof name.text, "%d.%d.%d", major, minor, release % 1000);
    else
        snprintf(name.text, sizeof name.text, "%d.%d", major, minor);
    return name;
}

Release release_that_loads(int64_t opset, int64_t ir_version)
{
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        if (opset <= limits[i].opset && ir_version <= limits[i].ir_version)
            return limits[i].release;
    }
    return FIRST_UNKNOWN_RELEASE;
}

int64_t newest_opset_of(Release release)
{
    size_t i = COUNT_OF(limits) - 1;
    while (i && limits[i].release > release)
        i--;
    return limits[i].opset;
}
