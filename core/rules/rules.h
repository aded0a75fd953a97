/* The rule table. */
#ifndef RULES_RULES_H
#define RULES_RULES_H

#include "rewrite/rule.h"

#define RULE(name) extern const Rule rule_##name;
#include "rules/rules.def"

enum {
#define RULE(name) RULE_INDEX_##name,
#include "rules/rules.def"
    RULE_COUNT
};

extern const Rule *const all_rules[RULE_COUNT];

#endif
