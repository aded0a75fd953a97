#include "api/report.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>

#include "base/text.h"
#include "rules/rules.h"

#define MAX_LISTED 1000 /* sites or nodes in one entry; its count is always whole */

typedef struct {
    char text[1024];
} Printable;

static Printable printable(const char *text)
{
    Printable copy;
    snprintf(copy.text, sizeof copy.text, "%s", text);
    text_make_printable(copy.text);
    return copy;
}

/* These two give NULL once anything has failed, and json_pack passes that on up. */
static json_t *append(json_t *array, json_t *item)
{
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

static json_t *with(json_t *object, const char *key, json_t *value)
{
    if (json_object_set_new(object, printable(key).text, value) == 0)
        return object;
    json_decref(object);
    return NULL;
}

static json_t *strings_json(const char *const *strings, size_t count)
{
    json_t *array = json_array();
    for (size_t i = 0; i < MIN(count, MAX_LISTED); i++)
        array = append(array, json_string(printable(strings[i]).text));
    return array;
}

static json_t *rules_json(const Plan *plan, ChoiceKind kind)
{
    json_t *names = json_array();
    for (int i = 0; i < RULE_COUNT; i++) {
        if (plan_has(plan, kind, all_rules[i]->name))
            names = append(names, json_string(all_rules[i]->name));
    }
    return names;
}

/* The choices of one kind as their option is written: rules as an array, others as one list. */
static json_t *with_choices(Job *job, json_t *object, const Plan *plan, ChoiceKind kind)
{
    VEC(char) list = {0};
    for (size_t i = 0; i < plan->count; i++) {
        if (plan->at[i].kind != kind)
            continue;
        for (const char *letter = plan->at[i].subject; *letter; letter++)
            PUSH(job, &list, *letter);
        PUSH(job, &list, ',');
    }
    if (!list.count)
        return object;
    bool of_rules = kind == CHOICE_DISABLE || kind == CHOICE_FORCE;
    return with(object, choice_kind_name(kind),
                of_rules ? rules_json(plan, kind) : json_stringn(list.at, list.count - 1));
}

static json_t *options_json(Job *job, const OnnxfuseOptions *options)
{
    json_t *object = json_pack("{ss ss}", "target", onnxfuse_options_get(options, "target"),
                               "precision", onnxfuse_options_get(options, "precision"));
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        if (option_is_set(options, id) && id != OPTION_VERIFY)
            object = with(object, option_name(id), json_string(option_value(options, id)));
    }
    for (ChoiceKind kind = 0; kind < CHOICE_FORM; kind++)
        object = with_choices(job, object, &options->plan, kind);
    if (!options->pins)
        return object;
    json_t *pins = json_object();
    for (const Pin *pin = options->pins; pin; pin = pin->next)
        pins = with(pins, pin->name, json_integer(pin->size));
    return with(object, "dim", pins);
}

static json_t *census_json(const Census *census)
{
    json_t *ops = json_object();
    for (size_t i = 0; i < census->ops.count; i++)
        ops = with(ops, census->ops.at[i]->op, json_integer((json_int_t)census->ops.at[i]->count));
    return json_pack("{sI sI so}", "nodes", (json_int_t)census->nodes, "bytes",
                     (json_int_t)census->bytes, "ops", ops);
}

static json_t *site_json(const Site *site)
{
    json_t *object = json_pack("{ss}", "node", printable(site->node).text);
    for (int i = 0; i < site->n_notes; i++) {
        const Note *note = &site->notes[i];
        object = with(object, note->key,
                      note->text ? json_string(note->text) : json_integer(note->number));
    }
    return object;
}

static json_t *tally_json(const Tally *tally)
{
    json_t *object = json_pack("{ss}", "rule", tally->rule->name);
    if (!tally->rule->is_cleanup)
        object = with(object, "op", json_string(op_table[tally->op].qualified));
    object = with(object, "count", json_integer((json_int_t)tally->count));
    object = with(object, "nodes_removed", json_integer((json_int_t)tally->nodes_removed));
    if (tally->rule->is_cleanup)
        return object;
    json_t *sites = json_array();
    for (size_t i = 0; i < MIN(tally->sites.count, MAX_LISTED); i++)
        sites = append(sites, site_json(&tally->sites.at[i]));
    return with(object, "sites", sites);
}

static json_t *tallies_json(const Outcome *outcome, bool cleanups)
{
    json_t *array = json_array();
    for (int rule = 0; rule < RULE_COUNT; rule++) {
        for (size_t i = 0; i < outcome->tallies.count; i++) {
            const Tally *tally = &outcome->tallies.at[i];
            if (tally->rule == all_rules[rule] && tally->rule->is_cleanup == cleanups)
                array = append(array, tally_json(tally));
        }
    }
    return array;
}

static json_t *declined_json(const Outcome *outcome)
{
    json_t *array = json_array();
    for (size_t i = 0; i < outcome->declined.count; i++) {
        const DeclineGroup *group = &outcome->declined.at[i];
        const Decline *first = group->first;
        array =
            append(array, json_pack("{ss ss sI so ss ss}", "rule", first->rule->name, "reason",
                                    why_code(first->why), "count", (json_int_t)group->nodes.count,
                                    "nodes", strings_json(group->nodes.at, group->nodes.count),
                                    "detail", printable(first->detail).text, "hint", first->hint));
    }
    return array;
}

static json_t *assumptions_json(const Outcome *outcome)
{
    json_t *array = json_array();
    for (size_t i = 0; i < outcome->assumptions.count; i++) {
        const Assumption *assumption = &outcome->assumptions.at[i];
        array = append(array, json_pack("{ss sI ss}", "rule", assumption->rule->name, "count",
                                        (json_int_t)assumption->count, "detail",
                                        printable(assumption->detail).text));
    }
    return array;
}

json_t *hint_json(const Hint *hint)
{
    json_t *object =
        json_pack("{ss ss* ss sb}", "option", printable(hint->option).text, "alongside",
                  hint->alongside, "detail", hint->detail, "lossy", hint->is_lossy);
    if (hint->speedup > 0)
        object = with(object, "estimated_speedup", json_real(round(1e3 * hint->speedup) / 1e3));
    if (hint->speedup > 0 && hint->workload)
        object = with(object, "workload", json_string(hint->workload));
    if (hint->bytes_saved)
        object = with(object, "estimated_bytes_saved", json_integer((json_int_t)hint->bytes_saved));
    return object;
}

static json_t *hints_json(const Outcome *outcome)
{
    json_t *array = json_array();
    for (size_t i = 0; i < outcome->hints.count; i++)
        array = append(array, hint_json(&outcome->hints.at[i]));
    return array;
}

StoredSize matrix_stored_size(const ListedMatrix *matrix)
{
    uint64_t bytes = 0;
    for (size_t i = 0; matrix->bits && i < matrix->stored.count; i++)
        bytes += matrix->stored.at[i]->uses ? matrix->stored.at[i]->tensor->bytes : 0;
    return bytes ? (StoredSize){matrix->bits, bytes}
                 : (StoredSize){dtype_bits(matrix->tensor->type), matrix->tensor->bytes};
}

static json_t *matrix_json(const ListedMatrix *matrix)
{
    const Tensor *tensor = matrix->tensor;
    StoredSize stored = matrix_stored_size(matrix);
    json_t *shape = json_array();
    for (int i = 0; i < tensor->rank; i++)
        shape = append(shape, json_integer(tensor->dims[i]));
    return json_pack("{ss ss* so si sI sI so}", "name", printable(matrix->name).text, "role",
                     matrix->role, "shape", shape, "bits", stored.bits, "bytes",
                     (json_int_t)stored.bytes, "float_bytes", (json_int_t)tensor->bytes, "outputs",
                     strings_json(matrix->outputs.at, matrix->outputs.count));
}

/* All of them, since the options that keep some take their names from here. */
static json_t *matrices_json(const Outcome *outcome)
{
    json_t *array = json_array();
    for (size_t i = 0; i < outcome->matrices.count; i++)
        array = append(array, matrix_json(outcome->matrices.at[i]));
    return array;
}

static json_int_t whole(double count)
{
    return llround(fmin(count, 0x1p62));
}

static double share_in_float(const WorkDone *work)
{
    return work->after > 0 ? work->in_float / work->after : 1;
}

static json_t *work_json(const WorkDone *work)
{
    return json_pack("{sI sI sf}", "before", whole(work->before), "after", whole(work->after),
                     "in_float", share_in_float(work));
}

static json_int_t milliseconds(double seconds)
{
    return llround(seconds * 1000);
}

json_t *report_json(const Report *report, json_t **warnings)
{
    const Outcome *outcome = &report->outcome;
    bool off = text_equal(onnxfuse_options_get(report->options, "verify"), "off");
    const Model *model = report->model;
    json_t *document = json_pack("{si ss}", "schema", 1, "version", ONNXFUSE_VERSION);
    document = with(document, "options", options_json(model->job, report->options));
    document = with(document, "min_runtime", json_string(release_name(report->min_runtime).text));
    document = with(document, "before", census_json(&report->before));
    document = with(document, "after", census_json(&report->after));
    document = with(document, "work", work_json(&outcome->work));
    document = with(document, "growth", json_integer((json_int_t)model->growth));
    document = with(document, "fusions", tallies_json(outcome, false));
    document = with(document, "cleanups", tallies_json(outcome, true));
    document = with(document, "declined", declined_json(outcome));
    document = with(document, "hints", hints_json(outcome));
    document = with(document, "assumptions", assumptions_json(outcome));
    document = with(document, "verification",
                    json_pack("{ss ss}", "status", "skipped", "detail",
                              off ? "verify is off" : "no ort_library is set"));
    *warnings = strings_json(model->warnings.at, model->warnings.count);
    document = with(document, "warnings", *warnings);
    document = with(document, "timings_ms",
                    json_pack("{sI sI sI}", "load", milliseconds(report->load_seconds), "optimize",
                              milliseconds(report->optimize_seconds), "write",
                              milliseconds(report->write_seconds)));
    if (report->options->chosen[OPTION_PRECISION])
        document = with(document, "matrices", matrices_json(outcome));
    return with(document, "plan", plan_to_json(report->options, &report->fingerprint));
}

PRINTF_LIKE(3) static void extend(char *line, size_t size, const char *format, ...)
{
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line + length, size - length, format, arguments);
    va_end(arguments);
}

void report_summary(const Report *report, char *line, size_t size)
{
    const Outcome *outcome = &report->outcome;
    const char *separator = "; fused";
    size_t declined = 0;
    snprintf(line, size, "%llu -> %llu nodes", (unsigned long long)report->before.nodes,
             (unsigned long long)report->after.nodes);
    for (int rule = 0; rule < RULE_COUNT; rule++) {
        unsigned long long count = 0;
        for (size_t i = 0; i < outcome->tallies.count; i++)
            count +=
                outcome->tallies.at[i].rule == all_rules[rule] ? outcome->tallies.at[i].count : 0;
        if (count && !all_rules[rule]->is_cleanup) {
            extend(line, size, "%s %llu %s", separator, count, all_rules[rule]->name);
            separator = ",";
        }
    }
    /* What only another target would fuse is a note: nothing in the model can change it. */
    for (size_t i = 0; i < outcome->declined.count; i++) {
        const DeclineGroup *group = &outcome->declined.at[i];
        bool is_note = group->first->why == WHY_TARGET || group->first->why == WHY_NOT_PROFITABLE;
        declined += is_note ? 0 : group->nodes.count;
    }
    extend(line, size, "; %zu declined", declined);
    if (report->options->chosen[OPTION_PRECISION] && outcome->work.after > 0)
        extend(line, size, "; %.0f%% of the work in float%s", 100 * share_in_float(&outcome->work),
               report->options->chosen[OPTION_PRECISION] == PRECISION_FP16 ? "32" : "");
    if (report->model->warnings.count)
        extend(line, size, "; %zu warnings", report->model->warnings.count);
}
