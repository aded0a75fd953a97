#include "request/plan.h"

#include <stdlib.h>
#include <string.h>

const char *choice_kind_name(ChoiceKind kind)
{
    static const char *const names[CHOICE_KIND_COUNT] = {"disable",    "force",     "avoid",
                                                         "keep_float", "keep_8bit", "form"};
    return names[kind];
}

static void free_choice(const Choice *choice)
{
    free((char *)choice->subject);
    free((char *)choice->group);
    free((char *)choice->form);
}

static bool make_room(Plan *plan)
{
    if (plan->count < plan->capacity)
        return true;
    size_t capacity = 2 * plan->capacity + 8;
    Choice *grown = reallocarray(plan->at, capacity, sizeof *grown);
    if (grown)
        *plan = (Plan){grown, plan->count, capacity};
    return grown != NULL;
}

bool plan_add(Plan *plan, Choice choice)
{
    Choice copy = {choice.kind, strdup(choice.subject), choice.group ? strdup(choice.group) : NULL,
                   choice.form ? strdup(choice.form) : NULL};
    if (!copy.subject || !copy.group != !choice.group || !copy.form != !choice.form ||
        !make_room(plan)) {
        free_choice(&copy);
        return false;
    }
    plan->at[plan->count++] = copy;
    return true;
}

const Choice *plan_find(const Plan *plan, ChoiceKind kind, const char *subject, const char *group)
{
    for (size_t i = plan->count; i--;) {
        const Choice *choice = &plan->at[i];
        if (choice->kind == kind && strcmp(choice->subject, subject) == 0 &&
            (!group || (choice->group && strcmp(choice->group, group) == 0)))
            return choice;
    }
    return NULL;
}

void plan_free(Plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        free_choice(&plan->at[i]);
    free(plan->at);
    *plan = (Plan){0};
}
