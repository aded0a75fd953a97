/* The error of the outputs flows backwards through the graph. A product of a lowered matrix keeps
 * what it added to its operand's error, and every value hands the rest to its sources, in
 * proportion to theirs. So an error that a later step drowns counts for little, however large it is
 * in itself. */
#include "pipeline/search/trace.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define NEAR_FLOAT16_LIMIT 32752.0 /* half of it: other inputs may go further */
#define LEAST_OWN_SHARE 0.02
#define UNKNOWN_OWN_SHARE 0.3 /* of a product whose result the original does not have */

typedef struct {
    const char *name;
    const json_t *sources; /* their indices */
    bool adds, is_source, measured, huge;
    double relative, absolute; /* its squared errors */
    double share;
} Inner;

typedef struct {
    json_t *listed;   /* [name, sources, adds] of each inner value, sources first */
    json_t *indices;  /* in that, by name */
    json_t *products; /* from a value's name to the indices of the matrices whose product it is */
    Inner *inners;
    size_t count;
} Graph;

static void list_inner(void *context, const OnnxfuseInner *inner)
{
    Graph *graph = context;
    json_t *sources = json_array();

    for (size_t i = 0; i < inner->n_sources; i++)
        json_array_append(sources, json_object_get(graph->indices, inner->sources[i]));
    if (json_array_append_new(graph->listed,
                              json_pack("[sob]", inner->name, sources, inner->adds)) == 0)
        json_object_set_new(graph->indices, inner->name,
                            json_integer((json_int_t)json_array_size(graph->listed) - 1));
}

static Inner *inner_at(const Graph *graph, const json_t *index)
{
    return index ? &graph->inners[json_integer_value(index)] : NULL;
}

static Inner *inner_named(const Graph *graph, const char *name)
{
    return inner_at(graph, name ? json_object_get(graph->indices, name) : NULL);
}

static bool build(Graph *graph)
{
    graph->count = json_array_size(graph->listed);
    graph->inners = calloc(graph->count + 1, sizeof(Inner));
    for (size_t i = 0; graph->inners && i < graph->count; i++) {
        const json_t *entry = json_array_get(graph->listed, i);
        graph->inners[i] =
            (Inner){json_string_value(json_array_get(entry, 0)), json_array_get(entry, 1),
                    .adds = json_is_true(json_array_get(entry, 2))};
    }
    return graph->inners != NULL;
}

static void add_matrices(const Graph *graph, const char *product, json_t *matrices)
{
    if (!json_object_get(graph->products, product))
        json_object_set_new(graph->products, product, json_array());
    json_array_extend(json_object_get(graph->products, product), matrices);
}

static void list_products(const Graph *graph, const OnnxfuseOutcome *outcome)
{
    for (size_t i = 0; i < outcome->n_matrices; i++) {
        json_auto_t *index = json_pack("[I]", (json_int_t)i);
        for (size_t k = 0; k < outcome->matrices[i].n_outputs; k++)
            add_matrices(graph, outcome->matrices[i].outputs[k], index);
    }
}

/* A product that the result has fused, with its bias for one, counts as the next value of the
 * original that the result does have. */
static void inherit_products(void *context, const OnnxfuseInner *inner)
{
    const Graph *graph = context;

    for (size_t i = 0; inner_named(graph, inner->name) && i < inner->n_sources; i++) {
        json_t *matrices = json_object_get(graph->products, inner->sources[i]);
        if (!matrices || inner_named(graph, inner->sources[i]))
            continue;
        add_matrices(graph, inner->name, matrices);
        json_object_del(graph->products, inner->sources[i]);
    }
}

static bool expose_original(const Check *check, Graph *graph, const char *copy)
{
    json_auto_t *wanted = json_copy(graph->indices);
    OnnxfuseJob job = check_job(check, check->baseline->original, copy);
    size_t count = 0;

    json_object_update(wanted, graph->products);
    const char **names = calloc(json_object_size(wanted) + 1, sizeof *names);
    for (void *at = json_object_iter(wanted); names && at; at = json_object_iter_next(wanted, at))
        names[count++] = json_object_iter_key(at);
    bool ok =
        names && onnxfuse_expose(&job, &(OnnxfuseExposure){names, count, inherit_products, graph},
                                 &(OnnxfuseError){0}) == ONNXFUSE_OK;
    free(names);
    return ok;
}

/* The child's findings, or NULL. */
static Findings *compare_inner_values(Search *search, const Draft *failed, Graph *graph)
{
    Check check = search_check(search, failed);
    Path folder = path_format("%s/exposed", check.baseline->scratch);
    Path original = path_format("%s/original.onnx", folder.text);
    Path result = path_format("%s/result.onnx", folder.text);
    OnnxfuseJob job = check_job(&check, failed->path.text, result.text);
    OnnxfuseExposure every_value = {.visit = list_inner, .context = graph};
    Findings *findings = NULL;

    if (files_make_parents(result.text) &&
        onnxfuse_expose(&job, &every_value, &(OnnxfuseError){0}) == ONNXFUSE_OK && build(graph) &&
        expose_original(&check, graph, original.text)) {
        findings = check_run(&check, TASK_TRACE, original.text, result.text, search->run->problem);
        if (!findings)
            search_note_failure(search);
    }
    files_remove_tree(folder.text);
    return findings;
}

static void take_figures(const Graph *graph, const Findings *findings)
{
    for (size_t i = 0; i < findings->n_outputs; i++) {
        const OutputFigures *output = &findings->outputs[i];
        Inner *inner = inner_named(graph, text_after(output->name, ONNXFUSE_INNER_PREFIX));
        if (!inner || output->elements == 0)
            continue;
        inner->measured = true;
        inner->relative = output->cosine_distance;
        inner->absolute = output->squared_error;
        inner->huge = output->magnitude > NEAR_FLOAT16_LIMIT;
    }
}

#define FOR_SOURCES(source, graph, inner) \
    for (size_t at_ = 0; ((source) = inner_at(graph, json_array_get((inner)->sources, at_))); at_++)

static double incoming_error(const Graph *graph, const Inner *inner)
{
    double largest = 0;
    const Inner *source;

    FOR_SOURCES(source, graph, inner)
    largest = fmax(largest, source->relative);
    return largest;
}

/* A value that the original lacks is taken to pass on the errors that it gets. */
static void fill_gaps(const Graph *graph)
{
    for (Inner *inner = graph->inners; inner < graph->inners + graph->count; inner++) {
        Inner *source;
        if (!inner->measured)
            inner->relative = incoming_error(graph, inner);
        FOR_SOURCES(source, graph, inner)
        {
            source->is_source = true;
            inner->adds &= source->measured;
        }
    }
}

/* The outputs that failed come first; then whatever else nothing reads. */
static void seed(const Graph *graph, const Verification *verification)
{
    for (Inner *inner = graph->inners; inner < graph->inners + graph->count; inner++)
        inner->share = inner->is_source ? 0 : inner->relative;
    for (size_t i = 0; verification->outputs && i < verification->findings->n_outputs; i++) {
        const JudgedOutput *output = &verification->outputs[i];
        Inner *inner = inner_named(graph, output->figures->name);
        if (inner && output->verdict == VERDICT_FAILED)
            inner->share = 1;
    }
}

static double own_share(const Graph *graph, const Inner *inner)
{
    if (!json_object_get(graph->products, inner->name))
        return 0;
    if (!inner->measured)
        return UNKNOWN_OWN_SHARE;
    return fmax(1 - incoming_error(graph, inner) / fmax(inner->relative, DBL_MIN), LEAST_OWN_SHARE);
}

/* In a sum a small term's error is small too; elsewhere, sizes cancel. */
static double weight_in(const Inner *inner, const Inner *source)
{
    return (inner->adds ? source->absolute : source->relative) + FLT_MIN;
}

static void hand_back(const Graph *graph, const Inner *inner, double *shares)
{
    const json_t *matrices = json_object_get(graph->products, inner->name);
    double own = inner->share * own_share(graph, inner), weights = 0;
    Inner *source;

    for (size_t i = 0; i < json_array_size(matrices); i++)
        shares[json_integer_value(json_array_get(matrices, i))] +=
            own / (double)json_array_size(matrices);
    FOR_SOURCES(source, graph, inner)
    weights += weight_in(inner, source);
    FOR_SOURCES(source, graph, inner)
    source->share += (inner->share - own) * weight_in(inner, source) / weights;
}

static void list_overflows(const Graph *graph, json_t *overflows)
{
    for (const Inner *inner = graph->inners; inner < graph->inners + graph->count; inner++) {
        bool affected = inner->huge;
        const Inner *source;
        FOR_SOURCES(source, graph, inner)
        affected |= source->huge;
        if (affected)
            json_array_append_new(overflows, json_string(inner->name));
    }
}

Trace trace_error(Search *search, const Draft *failed)
{
    json_auto_t *listed = json_array(), *indices = json_object(), *products = json_object();
    Graph graph = {listed, indices, products, .count = 0};
    Trace trace = {calloc(failed->outcome.n_matrices + 1, sizeof(double)), json_array()};

    list_products(&graph, &failed->outcome);
    Findings *findings = compare_inner_values(search, failed, &graph);
    if (trace.shares && findings && findings->compared) {
        take_figures(&graph, findings);
        fill_gaps(&graph);
        seed(&graph, &failed->verification);
        for (size_t i = graph.count; i--;)
            hand_back(&graph, &graph.inners[i], trace.shares);
        list_overflows(&graph, trace.overflows);
    }
    findings_free(findings);
    free(graph.inners);
    return trace;
}

void trace_free(Trace *trace)
{
    free(trace->shares);
    json_decref(trace->overflows);
}
