/* The table of job options. */
#ifndef API_OPTIONS_H
#define API_OPTIONS_H

#include "request/options.h"

const char *option_name(OptionId id);

/* Of an option that the plan does not hold; NULL where it has none. */
const char *option_value(const OnnxfuseOptions *options, OptionId id);

#endif
