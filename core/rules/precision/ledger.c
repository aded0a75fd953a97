#include "rules/precision/ledger.h"

#include "base/text.h"

typedef struct {
    const char *name;
    Keep keep;
    bool met;
} KeepRequest;

typedef struct {
    bool is_open;
    Map requested; /* a name to its KeepRequest */
    VEC(KeepRequest *) requests;
    Map listed; /* the names that are taken, each to how often it was asked for */
} Ledger;

static void read_requests(Match *m, Ledger *ledger, ChoiceKind kind, Keep keep)
{
    for (size_t i = 0; i < m->plan->count; i++) {
        const Choice *choice = &m->plan->at[i];
        void **slot = choice->kind == kind
                          ? map_text_slot(m->job, &ledger->requested, choice->subject)
                          : NULL;
        if (slot && !*slot) {
            *slot = CLONE(m->job, (&(KeepRequest){choice->subject, keep, false}));
            PUSH(m->job, &ledger->requests, *slot);
        }
    }
}

static Ledger *ledger_of(Match *m)
{
    Ledger *ledger = MEMO(m->job, m->job_memo, Ledger, m->model);
    if (!ledger->is_open) {
        read_requests(m, ledger, CHOICE_KEEP_FLOAT, KEEP_FLOAT);
        read_requests(m, ledger, CHOICE_KEEP_8BIT, KEEP_8_BITS);
    }
    ledger->is_open = true;
    return ledger;
}

static const char *own_name(const Match *m, const Tensor *tensor)
{
    const Value *value = map_pointer_get(&m->model->constants, tensor);
    return value && value->name && *value->name ? value->name : NULL;
}

static const char *nearest_name(const Match *m, const Tensor *tensor)
{
    const char *name = own_name(m, tensor);
    if (!name && tensor->recipe.n_parts)
        name = nearest_name(m, tensor->recipe.parts[0]);
    return name;
}

/* The options separate names by commas. */
static const char *free_name(Match *m, const char *request)
{
    Map *listed = &ledger_of(m)->listed;
    char *name = job_format(m->job, "%.400s", request);
    for (char *comma = name; (comma = strchr(comma, ','));)
        *comma = ';';
    text_make_printable(name);
    for (size_t *asked; (asked = map_text_get(listed, name));)
        name = job_format(m->job, "%s#%zu", name, ++*asked);
    *map_text_slot(m->job, listed, name) = CLONE(m->job, &(size_t){1});
    return name;
}

ListedMatrix *ledger_list(Match *m, const Tensor *tensor, Value *source)
{
    const char *request = nearest_name(m, source->tensor);
    ListedMatrix *listed = list_matrix(m);
    listed->name = free_name(m, request ? request : "matrix");
    listed->tensor = tensor;
    /* If it stays as it is, the same options must find it again in the result. */
    if (!source->name)
        source->name = listed->name;
    return listed;
}

void ledger_add_output(Match *m, ListedMatrix *listed, const Value *output)
{
    if (output->name)
        PUSH(m->job, &listed->outputs, output->name);
}

static Keep keeps_name(Match *m, const char *name, Keep so_far)
{
    KeepRequest *request = name ? map_text_get(&ledger_of(m)->requested, name) : NULL;
    if (!request)
        return so_far;
    request->met = true;
    return MAX(so_far, request->keep);
}

static Keep keeps_parts(Match *m, const Tensor *tensor, Keep keep)
{
    const Recipe *recipe = &tensor->recipe;
    for (int i = 0; i < (recipe->kind == RECIPE_CONCAT ? recipe->n_parts : !!recipe->n_parts); i++)
        keep = keeps_parts(m, recipe->parts[i], keep);
    return keeps_name(m, own_name(m, tensor), keep);
}

Keep ledger_keeps_weight(Match *m, const ListedMatrix *listed)
{
    return keeps_parts(m, listed->tensor, keeps_name(m, listed->name, KEEP_NOTHING));
}

Keep ledger_keeps_node(Match *m, const Node *node)
{
    Keep keep = keeps_name(m, node->name, KEEP_NOTHING);
    for (int i = 0; i < node->n_outputs; i++)
        keep = keeps_name(m, node->outputs[i] ? node->outputs[i]->name : NULL, keep);
    return keep;
}

void ledger_warn_of_unknown_names(Match *m)
{
    const Ledger *ledger = ledger_of(m);
    for (size_t i = 0; i < ledger->requests.count; i++) {
        KeepRequest *request = ledger->requests.at[i];
        if (!request->met)
            model_warn(m->model,
                       "%s=%.200s matches nothing: take the names from the report's matrices",
                       choice_kind_name(request->keep == KEEP_FLOAT ? CHOICE_KEEP_FLOAT
                                                                    : CHOICE_KEEP_8BIT),
                       request->name);
        request->met = true;
    }
}

Value *ledger_store(Match *m, ListedMatrix *listed, const Tensor *tensor, const char *suffix)
{
    Value *value = constant(m, tensor);
    if (!value->name)
        value->name = job_format(m->job, "%s%s", listed->name, suffix);
    for (size_t i = 0; i < listed->stored.count; i++) {
        if (listed->stored.at[i] == value)
            return value;
    }
    PUSH(m->job, &listed->stored, value);
    return value;
}
