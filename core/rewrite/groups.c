/* Groups of like sites: their keys, and their entries in the Outcome. */
#include "rewrite/groups.h"

#include <stdio.h>

#define MAX_LETTERS 26

/* Such as "Softmax float32[a 12 b b] heads=12". A size that only a run knows is a letter. */
typedef struct {
    char text[512];
    size_t length;
    const Sym *lettered[MAX_LETTERS];
    int n_letters;
} Key;

typedef struct LeftSite {
    const Node *root;
    Group *group;
    uint64_t sweep;
} LeftSite;

static void append(Key *key, const char *text)
{
    while (*text && key->length < sizeof key->text - 1)
        key->text[key->length++] = *text++;
}

static void append_number(Key *key, int64_t number)
{
    char digits[sizeof "-9223372036854775808"];
    snprintf(digits, sizeof digits, "%lld", (long long)number);
    append(key, digits);
}

static void append_size(Key *key, const Sym *size)
{
    int64_t number;
    if (sym_to_int(size, &number)) {
        append_number(key, number);
        return;
    }
    int letter = 0;
    while (letter < key->n_letters && key->lettered[letter] != size)
        letter++;
    if (letter == key->n_letters && letter < MAX_LETTERS)
        key->lettered[key->n_letters++] = size;
    append(key, letter < MAX_LETTERS ? (char[]){(char)('a' + letter), 0} : "?");
}

static void append_operand(Key *key, const Value *operand)
{
    append(key, " ");
    append(key, dtype_name(operand->type));
    for (int axis = 0; axis < rank_of(operand); axis++) {
        append(key, axis ? " " : "[");
        append_size(key, dim_of(operand, axis));
    }
    append(key, rank_of(operand) > 0 ? "]" : "");
}

static void append_note(Key *key, const Note *note)
{
    append(key, " ");
    append(key, note->key);
    append(key, "=");
    if (note->text)
        append(key, note->text);
    else
        append_number(key, note->number);
}

static void describe(const Match *m, const FormChoice *choice, Key *key)
{
    const Site *site = &m->staging->site;
    append(key, op_table[m->root->op].type);
    for (int i = 0; i < choice->operands.count; i++) {
        if (choice->operands.at[i])
            append_operand(key, choice->operands.at[i]);
    }
    for (int i = 0; i < site->n_notes; i++)
        append_note(key, &site->notes[i]);
    append(key, choice->variant ? " " : "");
    append(key, choice->variant ? choice->variant : "");
}

static Group *new_group(Match *m, const char *key)
{
    const Choice *choice = plan_find(m->plan, CHOICE_FORM, m->rule->name, key);
    Group *group = NEW(m->job, Group);
    *group = (Group){m->rule, job_format(m->job, "%s", key), choice ? choice->form : NULL,
                     .forms = NEW_ARRAY(m->job, Candidate, m->rule->n_forms)};
    PUSH(m->job, &m->staging->groups, group);
    return group;
}

Group *group_of_site(Match *m, const FormChoice *choice)
{
    /* A site that the Plan leaves alone stays in its group, however its neighbours change. */
    const void *identity[] = {m->rule, m->root};
    const LeftSite *left = map_get(&m->staging->left_by_root, identity, sizeof identity);
    if (left && left->group->planned && !choice->tradeoff)
        return left->group;

    typedef Map GroupsByKey;
    GroupsByKey *groups = MEMO(m->job, m->job_memo, GroupsByKey, m->rule);
    Key key = {0};
    describe(m, choice, &key);
    void **group = map_text_slot(m->job, groups, key.text);
    if (!*group)
        *group = new_group(m, key.text);
    return *group;
}

void group_leave_site(Match *m, Group *group)
{
    Staging *staging = m->staging;
    const void *identity[] = {m->rule, m->root};
    void **slot = map_slot(m->job, &staging->left_by_root, identity, sizeof identity);
    if (!*slot) {
        *slot = NEW(m->job, LeftSite);
        PUSH(m->job, &staging->left, *slot);
    }
    *(LeftSite *)*slot = (LeftSite){m->root, group, staging->sweep};
}

static void list_form(Job *job, SiteGroup *listed, PossibleForm form)
{
    PUSH(job, &listed->forms, form);
    listed->n_sites += form.n_sites;
}

static const char *most_taken(const SiteGroup *listed)
{
    const PossibleForm *most = listed->forms.at;
    for (size_t i = 1; i < listed->forms.count; i++)
        most = listed->forms.at[i].n_sites > most->n_sites ? &listed->forms.at[i] : most;
    return most->name;
}

/* Every time covers the same nodes: all that any of the forms removes. */
static SiteGroup describe_group(Job *job, const Target *target, const Group *group)
{
    SiteGroup listed = {group->rule, group->key, .n_sites = 0};
    Price untouched = {0};
    for (size_t i = 0; i < group->rule->n_forms; i++) {
        if (group->forms[i].price)
            untouched.removed = untouched.emitted = price_beside(&untouched, group->forms[i].price);
    }
    for (size_t i = 0; i < group->rule->n_forms; i++) {
        const Candidate *form = &group->forms[i];
        if (!form->price)
            continue;
        Cost cost = price_beside(form->price, &untouched);
        list_form(job, &listed,
                  (PossibleForm){group->rule->forms[i].name, typical_seconds(target, &cost),
                                 form->n_taken});
    }
    list_form(
        job, &listed,
        (PossibleForm){FORM_NONE, typical_seconds(target, &untouched.emitted), group->n_left});
    listed.taken = most_taken(&listed);
    return listed;
}

void groups_warn_of_unknown(const Staging *staging, Model *model, const Plan *plan)
{
    Map met = {0};
    for (size_t i = 0; i < staging->groups.count; i++) {
        const Group *group = staging->groups.at[i];
        const Choice *choice = plan_find(plan, CHOICE_FORM, group->rule->name, group->key);
        if (choice)
            *map_pointer_slot(model->job, &met, choice) = model;
    }
    for (size_t i = 0; i < plan->count; i++) {
        const Choice *choice = &plan->at[i];
        if (choice->kind == CHOICE_FORM && !plan_has(plan, CHOICE_DISABLE, choice->subject) &&
            !map_pointer_get(&met, plan_find(plan, CHOICE_FORM, choice->subject, choice->group)))
            model_warn(model,
                       "form=%s:%.60s:%.200s changes nothing: the model has no such group; take "
                       "the groups from its report",
                       choice->subject, choice->form, choice->group);
    }
}

void groups_list(Staging *staging, const Model *model, const Target *target, uint64_t since_sweep)
{
    for (size_t i = 0; i < staging->left.count; i++) {
        const LeftSite *site = staging->left.at[i];
        site->group->n_left += !site->root->removed && site->sweep >= since_sweep;
    }
    for (size_t i = 0; i < staging->groups.count; i++) {
        SiteGroup listed = describe_group(model->job, target, staging->groups.at[i]);
        if (listed.n_sites && listed.forms.count > 1)
            PUSH(model->job, &staging->outcome->groups, listed);
    }
}
