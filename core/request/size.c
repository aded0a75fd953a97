#include "request/size.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

bool size_parse(const char *text, double *bytes)
{
    static const struct {
        const char *suffix;
        double factor;
    } units[] = {
        {"", 1},       {"B", 1},      {"kB", 1e3},     {"MB", 1e6},     {"GB", 1e9},
        {"TB", 1e12},  {"K", 0x1p10}, {"KiB", 0x1p10}, {"M", 0x1p20},   {"MiB", 0x1p20},
        {"G", 0x1p30}, {"T", 0x1p40}, {"GiB", 0x1p30}, {"TiB", 0x1p40},
    };
    char *suffix;
    *bytes = strtod(text, &suffix);
    if (suffix == text || suffix != text + strspn(text, "0123456789."))
        return false;
    suffix += strspn(suffix, " ");
    for (size_t i = 0; i < sizeof units / sizeof *units; i++) {
        if (strcasecmp(units[i].suffix, suffix) == 0) {
            *bytes *= units[i].factor;
            return true;
        }
    }
    return false;
}
