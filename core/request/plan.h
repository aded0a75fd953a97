/* A Plan: the choices that a job makes otherwise than the rules would by themselves.
 *
 * The options `disable`, `force`, `avoid`, `form`, `keep_float` and `keep_8bit` spell one, and the
 * searches edit one. The same model, options and plan give the same bytes. It is not installed. */
#ifndef REQUEST_PLAN_H
#define REQUEST_PLAN_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    CHOICE_DISABLE,    /* the subject is a rule */
    CHOICE_FORCE,      /* likewise */
    CHOICE_AVOID,      /* a form */
    CHOICE_KEEP_FLOAT, /* a weight or a node */
    CHOICE_KEEP_8BIT,  /* a weight */
    CHOICE_FORM,       /* a rule, whose sites in `group` take `form` */
    CHOICE_RANGE,      /* these five: calibration.h */
    CHOICE_FACTORS,
    CHOICE_MEANS,
    CHOICE_MOMENTS,
    CHOICE_SURGE,
    CHOICE_KIND_COUNT
} ChoiceKind;

typedef struct {
    ChoiceKind kind;
    const char *subject;
    const char *group, *form; /* NULL for a kind that has none */
} Choice;

/* In the order in which they were made. A zeroed one is empty. It owns its texts. */
typedef struct {
    Choice *at;
    size_t count, capacity;
    void *index; /* a search tree, since a plan may name every matrix of a model */
} Plan;

/* Whether calibration made it, so that it has numbers, and no option spells it. */
static inline bool choice_is_measured(ChoiceKind kind)
{
    return kind > CHOICE_FORM;
}

/* As a plan file has it, and as the option that spells it. */
const char *choice_kind_name(ChoiceKind kind);

/* Copies the choice, unless the plan has it. False when out of memory. Of two forms for one group,
 * the later holds. */
bool plan_add(Plan *plan, Choice choice);

/* Fills an empty plan with `base` and then `changes`. A change that forces a rule undoes its
 * disabling, and the other way round. Call plan_free whatever it returns. */
bool plan_derive(Plan *plan, const Plan *base, const Choice *changes, size_t n_changes);

/* A NULL `group` matches any. NULL if there is no such choice. */
const Choice *plan_find(const Plan *plan, ChoiceKind kind, const char *subject, const char *group);

static inline bool plan_has(const Plan *plan, ChoiceKind kind, const char *subject)
{
    return plan_find(plan, kind, subject, NULL) != NULL;
}

void plan_free(Plan *plan);

#endif
