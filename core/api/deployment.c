#include "api/deployment.h"

#include <stdlib.h>

#include "base/text.h"
#include "io/io.h"
#include "request/size.h"
#include "target/opset/opset.h"
#include "target/stamp.h"

/* 0 where there is none, or the text is no number. */
static int64_t parse_opset(const char *text)
{
    size_t digits = text ? strspn(text, "0123456789") : 0;
    return digits && digits < 10 && !text[digits] ? strtol(text, NULL, 10) : 0;
}

static int64_t opset_of(const OnnxfuseOptions *options)
{
    return parse_opset(option_value(options, OPTION_OPSET));
}

static Release runtime_of(const OnnxfuseOptions *options)
{
    return release_parse(option_value(options, OPTION_RUNTIME));
}

OnnxfuseStatus check_runtime(const char *value, OnnxfuseError *error)
{
    if (release_parse(value) >= OLDEST_RELEASE)
        return ONNXFUSE_OK;
    return error_set(error, ONNXFUSE_INVALID_OPTION,
                     "runtime '%.100s' is not an ONNX Runtime release from %s on, such as 1.20 or "
                     "1.20.1",
                     value, release_name(OLDEST_RELEASE).text);
}

OnnxfuseStatus check_opset(const char *value, OnnxfuseError *error)
{
    if (parse_opset(value) >= OLDEST_OPSET && parse_opset(value) <= NEWEST_OPSET)
        return ONNXFUSE_OK;
    return error_set(error, ONNXFUSE_INVALID_OPTION, "opset '%.100s' is not a number from %d to %d",
                     value, OLDEST_OPSET, NEWEST_OPSET);
}

/* False where the text is no size, or is beyond any disk. */
static bool parse_growth(const char *text, uint64_t *growth)
{
    const double largest = 0x1p50;
    double bytes;
    bool is_size = size_parse(text, &bytes) && bytes <= largest;
    *growth = is_size ? (uint64_t)bytes : 0;
    return is_size;
}

OnnxfuseStatus check_growth(const char *value, OnnxfuseError *error)
{
    if (parse_growth(value, &(uint64_t){0}))
        return ONNXFUSE_OK;
    return error_set(error, ONNXFUSE_INVALID_OPTION,
                     "max_growth '%.100s' is not a size such as 0, 500MB or 2GiB", value);
}

OnnxfuseStatus deployment_check(const OnnxfuseOptions *options, OnnxfuseError *error)
{
    Release runtime = runtime_of(options);
    const Provider *provider = &providers[options->chosen[OPTION_TARGET]];
    if (runtime < provider->since)
        return error_set(error, ONNXFUSE_INVALID_OPTION,
                         "runtime=%s does not suit target=%s, which needs %s or later",
                         release_name(runtime).text, provider->name,
                         release_name(provider->since).text);
    if (!option_is_set(options, OPTION_RUNTIME) ||
        release_that_loads(opset_of(options), 0) <= runtime)
        return ONNXFUSE_OK;
    return error_set(error, ONNXFUSE_INVALID_OPTION,
                     "opset=%lld does not suit runtime=%s, which loads opsets up to %lld",
                     (long long)opset_of(options), release_name(runtime).text,
                     (long long)newest_opset_of(runtime));
}

Target deployment_prepare(Model *model, const OnnxfuseOptions *options)
{
    const Provider *provider = &providers[options->chosen[OPTION_TARGET]];
    if (opset_of(options))
        opset_raise(model, opset_of(options), !provider->is_standard);
    Target target =
        target_new(provider, (Precision)options->chosen[OPTION_PRECISION], model->opset);
    /* No form is given up for a release that cannot load the model anyway. */
    Release loads = release_that_loads(model->opset, model->proto->ir_version);
    target.runtime = MAX(runtime_of(options), loads);
    target.passes_checker = option_is_set(options, OPTION_CHECKER);
    target.shares_beams = option_is_set(options, OPTION_BEAMS);
    parse_growth(option_value(options, OPTION_MAX_GROWTH), &target.max_growth);
    return target;
}

static Release checked_min_runtime(Model *model, const OnnxfuseOptions *options, Release promised)
{
    Release release = min_runtime_of(model, promised);
    if (option_is_set(options, OPTION_RUNTIME) && release > runtime_of(options))
        model_warn(model,
                   "the result needs ONNX Runtime %s, not %s, because of the model's own opset "
                   "(%lld), IR version (%lld) or operators",
                   release_name(release).text, release_name(runtime_of(options)).text,
                   (long long)model->opset, (long long)model->proto->ir_version);
    return release;
}

static bool is_standard(const Node *node)
{
    const char *domain = node->proto ? node->proto->domain : NULL;
    if (op_has(node->op, RUNTIME_EXTRA))
        return node->graph->model->opset >= op_table[node->op].since;
    return domain_is_standard(domain) || text_equal(domain, "ai.onnx.ml");
}

static const Node *find_nonstandard(const Graph *graph)
{
    const Node *found = NULL;
    FOR_NODES (node, graph) {
        if (!is_standard(node))
            return node;
        for (int i = 0; i < node->n_bodies; i++) {
            if ((found = find_nonstandard(node->bodies[i])))
                return found;
        }
    }
    return NULL;
}

Release deployment_finish(Model *model, const OnnxfuseOptions *options, const Target *target)
{
    const Node *foreign = target->provider->is_standard ? find_nonstandard(model->graph) : NULL;
    if (foreign)
        model_warn(
            model,
            "the model has non-standard operators, which are kept; the first is the %.60s '%.200s'",
            node_type(foreign), node_label(foreign));
    Release release = checked_min_runtime(model, options, target->runtime);
    stamp_min_runtime(model, release);
    return release;
}

Release deployment_pass_through(Model *model, const OnnxfuseOptions *options, const char *obstacle)
{
    if (opset_of(options) && opset_of(options) != model->opset)
        job_fail(model->job, ONNXFUSE_INVALID_OPTION, "the model's opset cannot be changed: %s",
                 obstacle);
    model_warn(model, "the model was passed through unchanged: %s", obstacle);
    return checked_min_runtime(model, options, OLDEST_RELEASE);
}
