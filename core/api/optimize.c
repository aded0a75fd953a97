/* One job from end to end: load, rewrite, write, report. */
#include <stdlib.h>

#include "api/deployment.h"
#include "api/internal.h"
#include "api/program.h"
#include "api/report.h"
#include "io/io.h"
#include "rewrite/driver.h"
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
    static const OptionId ids[] = {OPTION_OUTPUTS, OPTION_TOKENS, OPTION_INPUT_TYPE};
    for (size_t i = 0; i < COUNT_OF(ids); i++) {
        if (option_is_set(options, ids[i]))
            job_fail(model->job, ONNXFUSE_INVALID_OPTION, "%s cannot be applied: %s",
                     option_name(ids[i]), obstacle);
    }
}

static void rewrite(Model *model, Report *report)
{
    const OnnxfuseOptions *options = report->options;
    const char *obstacle = model_obstacle(model);
    if (obstacle) {
        refuse_interface_options(model, options, obstacle);
        report->min_runtime = deployment_pass_through(model, options, obstacle);
        return;
    }
    pin_dimensions(model, options);
    if (option_is_set(options, OPTION_OUTPUTS))
        keep_outputs(model, option_value(options, OPTION_OUTPUTS));
    model_import(model);
    job_progress(model->job, "optimize", 0.02);
    Target target = deployment_prepare(model, options);
    if (option_is_set(options, OPTION_TOKENS))
        keep_tokens(model, &target, (TokenChoice)options->chosen[OPTION_TOKENS]);
    report->outcome =
        rewrite_model(model, &(RuleSet){all_rules, RULE_COUNT, &options->plan, .target = &target});
    facts_declare(model);
    zero_points_localize(model);
    if (option_is_set(options, OPTION_INPUT_TYPE))
        model_narrow_inputs(model);
    model_export(model);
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
    rewrite(model_load(job, job->request.input), &report);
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

static void run(Job *job, void *context)
{
    static const OnnxfuseOptions defaults;
    OnnxfuseResult *result = ((void **)context)[0];
    Report report = {.options = job->request.options ? job->request.options : &defaults};
    job_progress(job, "load", 0);
    Model *model = model_load(job, job->request.input);
    report.model = model;
    report.before = census_take(model, model_input_bytes(model));
    report.load_seconds = job_seconds(job);

    rewrite(model, &report);
    report.optimize_seconds = job_seconds(job) - report.load_seconds;

    Written written = model_write_sharing(model, job->request.output, ((void **)context)[1]);
    report.after = census_take(model, written.bytes);
    report.write_seconds = job_seconds(job) - report.load_seconds - report.optimize_seconds;

    result->external_data = written.external_data;
    result->report = report_json(&report);
    if (!result->report)
        job_fail(job, ONNXFUSE_MEMORY_LIMIT, "the machine is out of memory");
    report_summary(&report, result->summary, sizeof result->summary);
    model_publish(&written);
}

OnnxfuseStatus onnxfuse_optimize_for_checking(const OnnxfuseJob *job, SharedData *shared, OnnxfuseResult *result,
                                              OnnxfuseError *error)
{
    *result = (OnnxfuseResult){0};
    if (job->options && onnxfuse_options_check(job->options, error) != ONNXFUSE_OK)
        return error->status;
    if (job_run(job, error, run, (void *[]){result, shared}) != ONNXFUSE_OK) {
        free(result->report);
        *result = (OnnxfuseResult){0};
    }
    return error->status;
}

OnnxfuseStatus onnxfuse_optimize(const OnnxfuseJob *job, OnnxfuseResult *result,
                                 OnnxfuseError *error)
{
    static const OptionId need_runtime[] = {OPTION_VERIFY, OPTION_TOLERANCE, OPTION_REPAIR,
                                            OPTION_TUNE};
    *result = (OnnxfuseResult){0};
    for (size_t i = 0; job->options && i < COUNT_OF(need_runtime); i++) {
        OptionId id = need_runtime[i];
        if (option_is_set(job->options, id) && strcmp(option_value(job->options, id), "off") != 0)
            return error_set(error, ONNXFUSE_INVALID_OPTION,
                             "%s=%.100s runs the model, which the library never does; use the "
                             "onnxfuse program for that",
                             option_name(id), option_value(job->options, id));
    }
    return onnxfuse_optimize_for_checking(job, NULL, result, error);
}
