/* Staging new nodes. They enter the graph at once, with their facts, so that a rule can build on
 * them; but nothing old uses them until the commit, so a rollback only has to prune them. */
#include "base/text.h"
#include "rewrite/staging.h"

Node *root_twin(const Match *m)
{
    return m->staging->twin;
}

static void move_cursor_past(Match *m, const Node *node)
{
    Node **cursor = &m->staging->cursor;
    if (node && node->graph == (*cursor)->graph && node->position >= (*cursor)->position)
        *cursor = node->next;
}

static Node *draft(Match *m, Op op, const Node *like, Inputs inputs, Attrs attrs, unsigned outputs)
{
    while (inputs.count && !inputs.at[inputs.count - 1])
        inputs.count--;
    Node *node = node_new(m->root->graph, op, inputs.count, 32 - __builtin_clz(outputs));
    for (int i = 0; i < inputs.count; i++)
        use_set(&node->inputs[i], inputs.at[i]);
    for (int i = 0; i < node->n_outputs; i++) {
        if (outputs >> i & 1)
            node_add_output(node, i, NULL);
    }
    if (like) {
        node->attributes = like->attributes;
        node->n_attributes = like->n_attributes;
        node->proto = like->op == op ? like->proto : NULL;
        node->copy_of = like->op == op ? like : NULL;
        node->name = like->name;
    }
    for (int i = 0; i < attrs.count; i++)
        attr_set(node, attrs.at[i]);
    return node;
}

void need_opset(Match *m, int64_t opset, const char *feature)
{
    if (m->target->opset >= opset)
        return;
    decline(m, WHY_OPSET, "the fused form needs %s, which opset %lld lacks", feature,
            (long long)m->target->opset);
    if (m->staging->last_decline)
        advise(m, job_format(m->job, "raise the model's opset with opset=%lld", (long long)opset));
    spoil(m);
}

static Node *stage(Match *m, Node *node)
{
    Staging *staging = m->staging;
    for (int i = 0; i < node->n_inputs; i++)
        move_cursor_past(m, input_of(node, i) ? input_of(node, i)->producer : NULL);
    Node *twin = find_twin(staging, node);
    if (twin) {
        for (int i = 0; i < node->n_inputs; i++)
            use_set(&node->inputs[i], NULL);
        if (twin->position > staging->cursor->position) {
            PUSH(m->job, &staging->moves, (MovedTwin){twin, twin->next});
            node_place(twin, staging->cursor);
        }
        move_cursor_past(m, twin);
        return twin;
    }
    node_place(node, staging->cursor);
    PUSH(m->job, &staging->emitted, node);
    facts_update(node);
    return node;
}

Value *emit_like(Match *m, Op op, const Node *like, Inputs inputs, Attrs attrs)
{
    return stage(m, draft(m, op, like, inputs, attrs, 1))->outputs[0];
}

static unsigned outputs_of(const Node *node)
{
    unsigned outputs = 1;
    for (int i = 1; i < node->n_outputs; i++)
        outputs |= (unsigned)(node->outputs[i] != NULL) << i;
    return outputs;
}

static Inputs first_inputs(Match *m, const Node *node, int count)
{
    Value **inputs = NEW_ARRAY(m->job, Value *, count);
    for (int i = 0; i < count; i++)
        inputs[i] = input_of(node, i);
    return (Inputs){count, inputs};
}

Node *emit_copy(Match *m, const Node *node, Inputs inputs, Attrs attrs)
{
    return stage(m, draft(m, node->op, node, inputs, attrs, outputs_of(node)));
}

Value *emit_shortened(Match *m, const Node *node, int n_inputs)
{
    return emit_copy(m, node, first_inputs(m, node, n_inputs), NO_ATTRS)->outputs[0];
}

Node *emit_with_output(Match *m, const Node *node, int output)
{
    return stage(m, draft(m, node->op, node, first_inputs(m, node, node->n_inputs), NO_ATTRS,
                          outputs_of(node) | 1U << output));
}

Value *emit(Match *m, Op op, Inputs inputs, Attrs attrs)
{
    return emit_like(m, op, NULL, inputs, attrs);
}

Node *emit_fused(Match *m, Op op, Inputs inputs, Attrs attrs, unsigned outputs)
{
    return m->staging->fused = stage(m, draft(m, op, NULL, inputs, attrs, outputs));
}

Value *fused_as(Match *m, Value *value)
{
    m->staging->fused = value->producer;
    return value;
}

void emit_before(Match *m, Node *node)
{
    m->staging->cursor = node;
}

void claim(Match *m, Node *node)
{
    PUSH(m->job, &m->staging->claimed, node);
}

bool replace(Match *m, Value *value, Value *replacement)
{
    if (value != replacement)
        PUSH(m->job, &m->staging->replacements, (Replacement){value, NULL, replacement});
    return true;
}

bool replace_input(Match *m, Node *node, int index, Value *replacement)
{
    Use *use = &node->inputs[index];
    if (use->value != replacement)
        PUSH(m->job, &m->staging->replacements, (Replacement){use->value, use, replacement});
    return true;
}

void hoist(Match *m, Graph *body)
{
    m->staging->hoisted = body;
}

void assume(Match *m, const char *assumption)
{
    PUSH(m->job, &m->staging->assumptions, assumption);
}

void note(Match *m, Note note)
{
    Site *site = &m->staging->site;
    for (int i = 0; i < site->n_notes; i++) {
        if (text_equal(site->notes[i].key, note.key))
            return;
    }
    if (site->n_notes < MAX_NOTES)
        site->notes[site->n_notes++] = note;
}
