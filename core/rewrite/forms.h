/* Rules that have a choice: between several forms, or between one and leaving the site alone.
 *
 * Such a rule lists its forms, recognizes a site, and ends with take_form. The driver stages each
 * form that fits, and prices the nodes that it emits and those that it removes. Of the forms that
 * lose neither to the site as it is nor to another form, it takes the first. Like sites make a
 * group, which is priced once, and whose form a Plan may name. */
#ifndef REWRITE_FORMS_H
#define REWRITE_FORMS_H

#include "rewrite/rule.h"
#include "target/cost.h"

#define MAX_FORMS 16
#define FORM_NONE "none" /* the name, in a Plan and an Outcome, for leaving a site alone */

/* Stages nothing. */
typedef bool FormTest(const Match *m, const void *site);

/* Stages the whole rewrite, as a rule does; false if the form does not fit. It may be rolled back
 * and run again, so it keeps no emitted value. */
typedef bool FormEmitter(Match *m, const void *site);

struct Form {
    const char *name;
    FormTest *needs; /* NULL where the emitter finds out */
    FormEmitter *emit;
    Kernel kernel; /* optional: where that is slow, why the form does not fit is not reported */
};

/* In a Rule. Best first. */
#define FORMS(table) .forms = (table), .n_forms = COUNT_OF(table)

typedef struct {
    const void *site; /* for the forms */

    /* Sites are alike if these agree, and the root's operator, and the notes made so far. */
    Inputs operands;     /* in their types and shapes */
    const char *variant; /* optional */

    /* For a rule of one form whose gain depends on the inputs' values, which no node shows. */
    const Tradeoff *tradeoff;
} FormChoice;

/* Stages a form, or declines. */
bool take_form(Match *m, FormChoice choice);

/* The nodes that are emitted between these serve all layers, as a mask does, and are not priced. */
size_t shared_work_begin(const Match *m);
void shared_work_end(Match *m, size_t begun);

#endif
