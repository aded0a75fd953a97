/* One job from end to end: load, rewrite, write, report. */
#include <stdlib.h>

#include "api/deployment.h"
#include "api/excerpt.h"
#include "api/internal.h"
#include "api/program.h"
#include "api/report.h"
#include "base/text.h"
#include "io/io.h"
#include "io/webgpu_guard.h"
#include "rewrite/driver.h"
#include "rules/attention/idle_mask.h"
#include "rules/precision/hint.h"
#include "rules/rows/reading.h"
#include "rules/rules.h"
#include "target/zero_points.h"

const char *onnxfuse_status_code(OnnxfuseStatus status)
{
    static const char *const codes[] = {
        [ONNXFUSE_OK] = "ok",
        [ONNXFUSE_INVALID_OPTION] = "invalid_option",
        [ONNXFUSE_NOT_ONNX] = "not_onnx",
        [ONNXFUSE_INVALID_MODEL] = "invalid_model",
        [ONNXFUSE_MISSING_DATA] = "missing_data",
        [ONNXFUSE_MODEL_LIMIT] = "model_limit",
        [ONNXFUSE_MEMORY_LIMIT] = "memory_limit",
        [ONNXFUSE_TIME_LIMIT] = "time_limit",
        [ONNXFUSE_CANCELLED] = "cancelled",
        [ONNXFUSE_DISK_FULL] = "disk_full",
        [ONNXFUSE_IO_ERROR] = "io_error",
        [ONNXFUSE_INTERNAL_ERROR] = "internal_error",
    };
    return codes[(size_t)status < COUNT_OF(codes) ? status : ONNXFUSE_INTERNAL_ERROR];
}

/* An unknown name is only a warning: the options of an upload apply to each model in it. */
static void pin_dimensions(Model *model, const OnnxfuseOptions *options)
{
    for (const Pin *pin = options->pins; pin; pin = pin->next) {
        if (!facts_pin(model, pin->name, pin->size))
            model_warn(model, "dim=%.100s pins nothing: the inputs' named dimensions are %.600s",
                       pin->name, facts_dimension_names(model));
    }
}

/* A caller who asked for other inputs or outputs could not use the model as it was. */
static void refuse_interface_options(Model *model, const OnnxfuseOptions *options,
                                     const char *obstacle)
{
    static const OptionId ids[] = {OPTION_OUTPUTS, OPTION_TOKENS, OPTION_BEAMS, OPTION_INPUT_TYPE};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        if (option_is_set(options, ids[i]))
            job_fail(model->job, ONNXFUSE_INVALID_OPTION, "%s cannot be applied: %s",
                     option_name(ids[i]), obstacle);
    }
}

/* A job with calibrate=on also makes results without it, to compare with and to fall back on. */
static void drop_calibration_hint(Outcome *outcome)
{
    size_t n_kept = 0;
    for (size_t i = 0; i < outcome->hints.count; i++) {
        if (!text_equal(outcome->hints.at[i].option, "calibrate=on"))
            outcome->hints.at[n_kept++] = outcome->hints.at[i];
    }
    outcome->hints.count = n_kept;
}

/* A survey ends with the rule that makes it. */
static void rewrite(Model *model, Report *report, OnnxfuseSurvey *survey)
{
    const OnnxfuseOptions *options = report->options;
    const char *obstacle = model_obstacle(model);
    if (obstacle) {
        refuse_interface_options(model, options, obstacle);
        report->min_runtime = deployment_pass_through(model, options, obstacle);
        return;
    }
    pin_dimensions(model, options);
    if (options->excerpt > 0)
        model_keep_excerpt(model, options->excerpt);
    else if (option_is_set(options, OPTION_OUTPUTS))
        keep_outputs(model, option_value(options, OPTION_OUTPUTS));
    model_import(model);
    job_progress(model->job, "optimize", 0.02);
    Target target = deployment_prepare(model, options);
    if (option_is_set(options, OPTION_TOKENS) && options->excerpt == 0)
        keep_tokens(model, &target, (TokenChoice)options->chosen[OPTION_TOKENS]);
    /* Fewer outputs may need fewer tokens, which only shows where attention does. */
    if (option_is_set(options, OPTION_OUTPUTS) || option_is_set(options, OPTION_TOKENS))
        unbranch_attention(model, &target);
    int n_rules = survey ? RULE_INDEX_int8_calibrated + 1 : RULE_COUNT;
    report->outcome =
        rewrite_model(model, &(RuleSet){all_rules, n_rules, &options->plan, &target, survey});
    hint_at_int8(model, &target, &report->outcome);
    if (option_is_set(options, OPTION_CALIBRATE))
        drop_calibration_hint(&report->outcome);
    facts_declare(model);
    zero_points_localize(model);
    if (option_is_set(options, OPTION_INPUT_TYPE))
        model_narrow_inputs(model);
    bool guarded = target.provider->id == PROVIDER_CPU && webgpu_guard_is_needed(model);
    model_export(model);
    if (guarded) {
        webgpu_guard_add(model);
        outcome_assume(model->job, &report->outcome, &rule_attention,
                       "the result does not run on WebGPU, whose fused attention is wrong on some "
                       "GPUs: two tiny nodes, which this report does not count, make it fail "
                       "there; use target=webgpu for that");
    }
    report->min_runtime = deployment_finish(model, options, &target);
}

typedef struct {
    OnnxfuseVisitMatrix visit;
    void *context;
} MatrixListing;

static void list_matrices(Job *job, void *context)
{
    const MatrixListing *listing = context;
    Report report = {.options = job->request.options};
    rewrite(model_load(job, job->request.input), &report, NULL);
    for (size_t i = 0; i < report.outcome.matrices.count; i++) {
        const ListedMatrix *matrix = report.outcome.matrices.at[i];
        listing->visit(listing->context, &(OnnxfuseMatrix){matrix->name, matrix->bits,
                                                           tensor_sample(matrix->tensor)});
    }
}

OnnxfuseStatus onnxfuse_matrices(const OnnxfuseJob *job, OnnxfuseVisitMatrix visit, void *context,
                                 OnnxfuseError *error)
{
    return job_run(job, error, list_matrices, &(MatrixListing){visit, context});
}

static void take_survey(Job *job, void *survey)
{
    rewrite(model_load(job, job->request.input), &(Report){.options = job->request.options},
            survey);
}

OnnxfuseStatus onnxfuse_survey(const OnnxfuseJob *job, OnnxfuseSurvey survey, OnnxfuseError *error)
{
    return job_run(job, error, take_survey, &survey);
}

typedef struct {
    OnnxfuseVisitBlockMatMul visit;
    void *context;
} BlockSurvey;

/* Each reads its scales directly, even where its codes are a table's. */
static void visit_block_matmuls(const BlockSurvey *survey, const ListedMatrix *matrix)
{
    for (size_t i = 0; i < matrix->stored.count; i++) {
        FOR_USES (use, matrix->stored.at[i]) {
            const Node *node = use->user;
            if (node->op == OP_MatMulNBits && use == &node->inputs[NBITS_SCALES])
                survey->visit(survey->context,
                              &(OnnxfuseBlockMatMul){matrix->name, input_of(node, 0)->name,
                                                     (size_t)attr_int(node, "K", 0)});
        }
    }
}

static void take_block_survey(Job *job, void *survey)
{
    Model *model = model_load(job, job->request.input);
    Report report = {.options = job->request.options};
    rewrite(model, &report, NULL);
    for (size_t i = 0; i < report.outcome.matrices.count; i++)
        visit_block_matmuls(survey, report.outcome.matrices.at[i]);
    Written written = model_write(model, job->request.output);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_survey_blocks(const OnnxfuseJob *job, OnnxfuseVisitBlockMatMul visit,
                                      void *context, OnnxfuseError *error)
{
    return job_run(job, error, take_block_survey, &(BlockSurvey){visit, context});
}

/* Where a job leaves what it did. */
typedef struct {
    OnnxfuseOutcome *outcome;
    char **report_text; /* optional */
    SharedData *shared; /* likewise */
} Destination;

static void run(Job *job, void *context)
{
    const Destination *destination = context;
    OnnxfuseOutcome *outcome = destination->outcome;
    Report report = {.options = job->request.options};
    job_progress(job, "load", 0);
    Model *model = model_load(job, job->request.input);
    report.model = model;
    report.fingerprint = model_fingerprint(model);
    report.before = census_take(model, model_input_bytes(model));
    report.load_seconds = job_seconds(job);

    rewrite(model, &report, NULL);
    report.optimize_seconds = job_seconds(job) - report.load_seconds;

    Written written = model_write_sharing(model, job->request.output, destination->shared);
    report.after = census_take(model, written.bytes);
    report.write_seconds = job_seconds(job) - report.load_seconds - report.optimize_seconds;

    outcome->external_data = written.external_data;
    report_to_outcome(&report, outcome);
    if (destination->report_text && !(*destination->report_text = text_of_json(outcome->report)))
        job_fail(job, ONNXFUSE_MEMORY_LIMIT, "the machine is out of memory");
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_optimize_by_plan(const OnnxfuseJob *job, OnnxfuseOrder order,
                                         OnnxfuseOutcome *outcome, OnnxfuseError *error)
{
    OnnxfuseOptions options = *job->options;
    OnnxfuseJob planned = *job;
    options.plan = *order.plan;
    options.excerpt = order.excerpt;
    planned.options = &options;
    *outcome = (OnnxfuseOutcome){0};
    if (onnxfuse_options_check(&options, error) != ONNXFUSE_OK ||
        job_run(&planned, error, run, &(Destination){outcome, .shared = order.shared}) !=
            ONNXFUSE_OK)
        onnxfuse_outcome_free(outcome);
    return error->status;
}

static OnnxfuseStatus optimize_to_text(OnnxfuseJob job, const OnnxfuseOptions *options,
                                       OnnxfuseResult *result, OnnxfuseError *error)
{
    OnnxfuseOutcome outcome = {0};
    char *text = NULL;
    job.options = options;
    if (job_run(&job, error, run, &(Destination){&outcome, &text, NULL}) == ONNXFUSE_OK) {
        *result = (OnnxfuseResult){text, .external_data = outcome.external_data};
        memcpy(result->summary, outcome.summary, sizeof result->summary);
    } else {
        free(text);
    }
    onnxfuse_outcome_free(&outcome);
    return error->status;
}

static OnnxfuseStatus optimize_by_plan_file(const OnnxfuseJob *job, OnnxfuseResult *result,
                                            OnnxfuseError *error)
{
    PlanFile *file = plan_file_read(option_value(job->options, OPTION_PLAN), error);
    OnnxfuseOptions *options = file ? plan_file_follow(file, job, error) : NULL;
    plan_file_free(file);
    if (options)
        optimize_to_text(*job, options, result, error);
    onnxfuse_options_free(options);
    return error->status;
}

static OnnxfuseStatus refuse_to_run_model(const OnnxfuseOptions *options, OnnxfuseError *error)
{
    static const OptionId need_runtime[] = {OPTION_VERIFY, OPTION_TOLERANCE, OPTION_CALIBRATE,
                                            OPTION_REPAIR, OPTION_TUNE};
    for (size_t i = 0; i < COUNT_OF(need_runtime); i++) {
        OptionId id = need_runtime[i];
        if (option_is_set(options, id) && strcmp(option_value(options, id), "off") != 0)
            return error_set(error, ONNXFUSE_INVALID_OPTION,
                             "%s=%.100s runs the model, which the library never does; use the "
                             "onnxfuse program for that",
                             option_name(id), option_value(options, id));
    }
    return ONNXFUSE_OK;
}

OnnxfuseStatus onnxfuse_optimize(const OnnxfuseJob *job, OnnxfuseResult *result,
                                 OnnxfuseError *error)
{
    static const OnnxfuseOptions defaults;
    const OnnxfuseOptions *options = job->options ? job->options : &defaults;
    *result = (OnnxfuseResult){0};
    if (option_is_set(options, OPTION_SEARCH))
        return error_set(error, ONNXFUSE_INVALID_OPTION,
                         "search=on needs a folder, which only the onnxfuse program takes");
    if (refuse_to_run_model(options, error) != ONNXFUSE_OK ||
        onnxfuse_options_check(options, error) != ONNXFUSE_OK)
        return error->status;
    return option_is_set(options, OPTION_PLAN) ? optimize_by_plan_file(job, result, error)
                                               : optimize_to_text(*job, options, result, error);
}
