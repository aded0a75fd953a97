#include "request/plan.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Choice key; /* but for its form; the texts are the plan's */
    size_t place;
} IndexEntry;

const char *choice_kind_name(ChoiceKind kind)
{
    static const char *const names[CHOICE_KIND_COUNT] = {
        "disable", "force",   "avoid", "keep_float", "keep_8bit", "form",
        "range",   "factors", "means", "moments",    "surge"};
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
        *plan = (Plan){grown, plan->count, capacity, plan->index};
    return grown != NULL;
}

static int compare_entries(const void *left, const void *right)
{
    const Choice *a = &((const IndexEntry *)left)->key, *b = &((const IndexEntry *)right)->key;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    int order = strcmp(a->subject, b->subject);
    return order || !a->group || !b->group ? order : strcmp(a->group, b->group);
}

static bool append(Plan *plan, Choice choice)
{
    Choice copy = {choice.kind, strdup(choice.subject), choice.group ? strdup(choice.group) : NULL,
                   choice.form ? strdup(choice.form) : NULL};
    IndexEntry *entry = malloc(sizeof *entry);
    if (entry)
        *entry = (IndexEntry){{copy.kind, copy.subject, .group = copy.group}, plan->count};
    if (!entry || !copy.subject || !copy.group != !choice.group || !copy.form != !choice.form ||
        !make_room(plan) || !tsearch(entry, &plan->index, compare_entries)) {
        free_choice(&copy);
        free(entry);
        return false;
    }
    plan->at[plan->count++] = copy;
    return true;
}

static bool change_form(Choice *choice, const char *form)
{
    char *copy = strdup(form);
    if (!copy)
        return false;
    free((char *)choice->form);
    choice->form = copy;
    return true;
}

bool plan_add(Plan *plan, Choice choice)
{
    const Choice *known = plan_find(plan, choice.kind, choice.subject, choice.group);
    if (!known)
        return append(plan, choice);
    return !choice.form || change_form(&plan->at[known - plan->at], choice.form);
}

static bool is_undone(const Choice *choice, const Choice *changes, size_t n_changes)
{
    if (choice->kind != CHOICE_DISABLE && choice->kind != CHOICE_FORCE)
        return false;
    ChoiceKind opposite = choice->kind == CHOICE_FORCE ? CHOICE_DISABLE : CHOICE_FORCE;
    for (size_t i = 0; i < n_changes; i++) {
        if (changes[i].kind == opposite && strcmp(changes[i].subject, choice->subject) == 0)
            return true;
    }
    return false;
}

bool plan_derive(Plan *plan, const Plan *base, const Choice *changes, size_t n_changes)
{
    bool ok = true;
    for (size_t i = 0; ok && i < base->count; i++)
        ok = is_undone(&base->at[i], changes, n_changes) || plan_add(plan, base->at[i]);
    for (size_t i = 0; ok && i < n_changes; i++)
        ok = plan_add(plan, changes[i]);
    return ok;
}

const Choice *plan_find(const Plan *plan, ChoiceKind kind, const char *subject, const char *group)
{
    IndexEntry wanted = {.key = {kind, subject, .group = group}};
    IndexEntry *const *found = tfind(&wanted, &plan->index, compare_entries);
    return found ? &plan->at[(*found)->place] : NULL;
}

void plan_free(Plan *plan)
{
    tdestroy(plan->index, free);
    for (size_t i = 0; i < plan->count; i++)
        free_choice(&plan->at[i]);
    free(plan->at);
    *plan = (Plan){0};
}
