/* Copies what the program needs out of a job's arena, which is too large to keep. */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "api/report.h"
#include "base/text.h"
#include "rules/rules.h"

typedef struct OutcomePiece {
    struct OutcomePiece *next;
    max_align_t bytes[];
} OutcomePiece;

typedef struct {
    Job *job;
    OnnxfuseOutcome *outcome;
} Copier;

static _Noreturn void fail_memory(Job *job)
{
    job_fail(job, ONNXFUSE_MEMORY_LIMIT, "the machine is out of memory");
}

static void *add_piece(OnnxfuseOutcome *outcome, size_t size)
{
    OutcomePiece *piece = calloc(1, sizeof *piece + size);
    if (!piece)
        return NULL;
    piece->next = outcome->pieces;
    outcome->pieces = piece;
    return piece->bytes;
}

static void *allocate(const Copier *copier, size_t size)
{
    void *memory = add_piece(copier->outcome, size);
    if (!memory)
        fail_memory(copier->job);
    return memory;
}

static const char *copy_text(const Copier *copier, const char *text)
{
    size_t size = strlen(text) + 1;
    char *copy = memcpy(allocate(copier, size), text, size);
    text_make_printable(copy);
    return copy;
}

static ModelSize size_from(const Census *census)
{
    ModelSize size = {census->nodes, census->bytes, 0};
    for (size_t i = 0; i < census->ops.count; i++) {
        const OpCount *entry = census->ops.at[i];
        size.operators = hash_bytes(size.operators + entry->count, entry->op, strlen(entry->op));
    }
    return size;
}

static RuleOutcome rule_outcome(const Outcome *done, const Rule *rule)
{
    RuleOutcome outcome = {rule->name, rule->is_cleanup,
                           .is_lossy = rule->precision != PRECISION_KEEP,
                           .gains_unseen = rule->gains_unseen};
    for (size_t i = 0; i < done->tallies.count; i++)
        outcome.count += done->tallies.at[i].rule == rule ? done->tallies.at[i].count : 0;
    return outcome;
}

static GroupOutcome group_outcome(const Copier *copier, const SiteGroup *group)
{
    FormOutcome *forms = allocate(copier, group->forms.count * sizeof *forms);
    for (size_t i = 0; i < group->forms.count; i++)
        forms[i] = (FormOutcome){group->forms.at[i].name, group->forms.at[i].seconds};
    return (GroupOutcome){
        group->rule->name, copy_text(copier, group->key), group->taken, group->n_sites, forms,
        group->forms.count};
}

static MatrixOutcome matrix_outcome(const Copier *copier, const ListedMatrix *matrix)
{
    StoredSize stored = matrix_stored_size(matrix);
    const char **outputs = allocate(copier, matrix->outputs.count * sizeof *outputs);
    for (size_t i = 0; i < matrix->outputs.count; i++)
        outputs[i] = copy_text(copier, matrix->outputs.at[i]);
    return (MatrixOutcome){copy_text(copier, matrix->name), stored.bits, stored.bytes,
                           matrix->tensor->bytes,           outputs,     matrix->outputs.count};
}

static void copy_lists(const Copier *copier, const Outcome *done)
{
    OnnxfuseOutcome *outcome = copier->outcome;

    outcome->rules = allocate(copier, RULE_COUNT * sizeof *outcome->rules);
    for (int i = 0; i < RULE_COUNT; i++)
        outcome->rules[outcome->n_rules++] = rule_outcome(done, all_rules[i]);

    outcome->groups = allocate(copier, done->groups.count * sizeof *outcome->groups);
    for (size_t i = 0; i < done->groups.count; i++)
        outcome->groups[outcome->n_groups++] = group_outcome(copier, &done->groups.at[i]);

    outcome->matrices = allocate(copier, done->matrices.count * sizeof *outcome->matrices);
    for (size_t i = 0; i < done->matrices.count; i++)
        outcome->matrices[outcome->n_matrices++] = matrix_outcome(copier, done->matrices.at[i]);

    outcome->hints = allocate(copier, done->hints.count * sizeof *outcome->hints);
    for (size_t i = 0; i < done->hints.count; i++) {
        Hint hint = done->hints.at[i];
        hint.option = copy_text(copier, hint.option);
        hint.detail = copy_text(copier, hint.detail);
        outcome->hints[outcome->n_hints++] = hint;
    }
}

void report_to_outcome(const Report *report, OnnxfuseOutcome *outcome)
{
    Job *job = report->model->job;

    outcome->before = size_from(&report->before);
    outcome->after = size_from(&report->after);
    outcome->n_shared_rows = count_shared_rows(report->model);
    snprintf(outcome->min_runtime, sizeof outcome->min_runtime, "%s",
             release_name(report->min_runtime).text);
    report_summary(report, outcome->summary, sizeof outcome->summary);
    copy_lists(&(Copier){job, outcome}, &report->outcome);
    outcome->report = report_json(report, &outcome->warnings);
    if (!outcome->report)
        fail_memory(job);
}

bool onnxfuse_outcome_add_hint(OnnxfuseOutcome *outcome, Hint hint)
{
    Hint *hints = add_piece(outcome, (outcome->n_hints + 1) * sizeof *hints);
    if (!hints)
        return false;
    for (size_t i = 0; i < outcome->n_hints; i++)
        hints[i] = outcome->hints[i];
    hints[outcome->n_hints++] = hint;
    outcome->hints = hints;
    return json_array_append_new(json_object_get(outcome->report, "hints"), hint_json(&hint)) == 0;
}

void onnxfuse_outcome_free(OnnxfuseOutcome *outcome)
{
    while (outcome->pieces) {
        OutcomePiece *piece = outcome->pieces;
        outcome->pieces = piece->next;
        free(piece);
    }
    json_decref(outcome->report);
    *outcome = (OnnxfuseOutcome){0};
}
