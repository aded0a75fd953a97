/* Which rules a report names. */
#ifndef PIPELINE_SEARCH_RULES_H
#define PIPELINE_SEARCH_RULES_H

#include <jansson.h>
#include <stdbool.h>

enum { RULE_FUSED = 1, RULE_CLEANED = 2, RULE_UNPROFITABLE = 4 };

/* The names of those with any of these `parts` in the report, in the order in which they run.
 * `unforced` leaves out those that the report's options force. */
json_t *rules_select(const json_t *report, unsigned parts, bool unforced);

#endif
