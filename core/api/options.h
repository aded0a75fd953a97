/* The table of job options. */
#ifndef API_OPTIONS_H
#define API_OPTIONS_H

#include "request/options.h"

const char *option_name(OptionId id);

/* OPTION_COUNT if there is none of this name. */
OptionId option_named(const char *name, size_t length);

/* Whether it only checks a result or searches for one, so that a plan does not record it. */
bool option_is_outside_plan(OptionId id);

/* CHOICE_KIND_COUNT for an option that spells no choice. */
ChoiceKind option_choice_kind(OptionId id);

/* Of an option that the plan does not hold; NULL where it has none. */
const char *option_value(const OnnxfuseOptions *options, OptionId id);

/* For the entry points that run outside a job. */
OnnxfuseStatus error_set_memory(OnnxfuseError *error);

#endif
