/* onnxfuse optimize: one job, without the daemon. */
#include "pipeline/options.h"
#include "server/cli/cli.h"
#include "server/cli/ort_flags.h"
#include "server/cli/output_folder.h"
#include "server/cli/overwrite.h"
#include "support/files.h"
#include "support/permissions.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct {
    const char *input, *output, *report, *feeds;
    bool verbose;
    bool packs, names_tokens; /* --convert_to_packing_mode, --tokens */
    ProgressDisplay display;
    Settings settings;
    json_t *options;
    PlanFile *plans;
} Command;

static bool take_argument(Command *command, const Argument *argument, Problem *problem)
{
    const char *name = argument->name;
    bool is_input = !*name || strcmp(name, "input") == 0;

    command->packs |= strcmp(name, "convert_to_packing_mode") == 0;
    command->names_tokens |= strcmp(name, "tokens") == 0;
    if (is_input && command->input)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "'%s' is a second input; name the result with -o", argument->value);
    if (is_input)
        command->input = argument->value;
    else if (strcmp(name, "output") == 0)
        command->output = argument->value;
    else if (strcmp(name, "report") == 0)
        command->report = argument->value;
    else if (strcmp(name, "feeds") == 0)
        return cli_take_feeds(argument, &command->feeds, problem);
    else if (strcmp(name, "verbose") == 0)
        command->verbose = true;
    else if (strcmp(name, "progress") == 0)
        return cli_choose_progress(&command->display, argument->value, problem);
    else if (!ort_flags_has(name))
        return cli_take_job_flag(argument, &command->settings, command->options, problem);
    return true;
}

static bool read_command(const Arguments *arguments, Command *command, Problem *problem)
{
    if (!cli_load_settings(arguments, &command->settings, problem) ||
        !ort_flags_translate(arguments, command->options, problem))
        return false;
    for (size_t i = 0; i < arguments->count; i++)
        if (!take_argument(command, &arguments->items[i], problem))
            return false;
    if (!command->input || !command->output || !*command->output)
        return FAIL(problem, PROBLEM_INVALID_OPTION, "usage: onnxfuse optimize IN -o OUT [flags]");
    return options_check(command->options, problem);
}

static void note_token_axis(void *found, const OnnxfuseTokenAxis *axis)
{
    (void)axis;
    *(bool *)found = true;
}

/* Whatever is wrong with the input, the job says so. */
static bool has_padded_outputs(const Command *command)
{
    OnnxfuseOptions *options = options_parse(command->options, &(Problem){0});
    OnnxfuseJob job = {.input = command->input,
                       .options = options,
                       .max_memory = command->settings.job.max_job_memory,
                       .max_nodes = command->settings.job.max_nodes,
                       .max_seconds = command->settings.job.max_job_time};
    OnnxfuseError error;
    bool found = false;

    if (options && onnxfuse_options_set(options, "tokens", "unpadded", &error) == ONNXFUSE_OK)
        onnxfuse_token_axes(&job, note_token_axis, &found, &error);
    onnxfuse_options_free(options);
    return found;
}

/* Packing gives up the padding of per-token outputs. A classifier has none, and refuses `tokens`.
 */
static bool prepare_packing(Command *command, Problem *problem)
{
    return !command->packs || command->names_tokens || !has_padded_outputs(command) ||
           options_add(command->options, "tokens", "unpadded", problem);
}

static bool is_packed(const OnnxfuseOutcome *outcome)
{
    for (size_t i = 0; i < outcome->n_rules; i++)
        if (strcmp(outcome->rules[i].name, "padded-tokens") == 0)
            return outcome->rules[i].count > 0;
    return false;
}

/* "" for the only one. */
static const char *name_of_model(const JobResult *result, size_t index)
{
    return result->n_models > 1 ? result->models[index].path : "";
}

static void tell_unpacked(const JobResult *result)
{
    for (size_t i = 0; i < result->n_models; i++) {
        const char *path = name_of_model(result, i);
        if (!is_packed(&result->models[i].outcome))
            fprintf(stderr,
                    "onnxfuse: --convert_to_packing_mode packed nothing%s%s: it needs a mask that "
                    "hides the padding from every output, or --tokens unpadded\n",
                    *path ? " in " : "", path);
    }
}

static bool print_report(FILE *file, const char *report)
{
    return fprintf(file, "%s%s", report, text_ends_with_any_case(report, "\n") ? "" : "\n") > 0 &&
           fflush(file) == 0;
}

static bool save_report(const char *path, const char *report)
{
    FILE *file = fopen(path, "we");
    bool printed = file && print_report(file, report);

    return file && fclose(file) == 0 && printed;
}

/* It names the model's parts, so it is as private as the input. */
static bool replace_report(const Command *command, const char *report, Problem *problem)
{
    Path scratch;

    if (!files_make_scratch(path_folder(command->report).text, &scratch))
        return FAIL_ERRNO(problem, "cannot write the report '%s'", command->report);

    Path draft = path_format("%s/report", scratch.text);
    bool ok = save_report(draft.text, report);
    if (ok) {
        permissions_inherit(draft.text, command->report);
        permissions_limit(draft.text, command->input);
    }
    ok = (ok && rename(draft.text, command->report) == 0) ||
         FAIL_ERRNO(problem, "cannot write the report '%s'", command->report);
    files_remove_tree(scratch.text);
    return ok;
}

static bool write_report(const Command *command, const char *report, Problem *problem)
{
    const char *path = command->report;
    struct stat status;

    if (strcmp(path, "-") == 0)
        return print_report(stdout, report) || FAIL_ERRNO(problem, "cannot write the report");
    /* A rename would replace a pipe, or a link such as /dev/stdout. */
    if (lstat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return save_report(path, report) ||
               FAIL_ERRNO(problem, "cannot write the report '%s'", path);
    return replace_report(command, report, problem);
}

/* Found out before the job, so that a mistyped path costs no time and leaves no model behind. */
static bool check_report_path(const char *path, Problem *problem)
{
    return !path || access(path, W_OK) == 0 ||
           access(PATH("%s.", path_folder(path).text), W_OK) == 0 ||
           FAIL_ERRNO(problem, "cannot write the report '%s'", path);
}

static void print_hint(const char *path, const Hint *hint)
{
    fprintf(stderr, "hint: %s%s", path, *path ? ": " : "");
    if (hint->alongside)
        fprintf(stderr, "--%s ", hint->alongside);
    fprintf(stderr, "--%s%s: %s", hint->option, hint->is_lossy ? " (lossy)" : "", hint->detail);
    if (hint->speedup > 0)
        fprintf(stderr, "; an estimated %.1f times as fast", hint->speedup);
    if (hint->speedup > 0 && hint->workload)
        fprintf(stderr, " on %s", hint->workload);
    if (hint->bytes_saved)
        fprintf(stderr, "; an estimated %s smaller", text_size(hint->bytes_saved).text);
    fputc('\n', stderr);
}

static void print_hints(const char *path, const OnnxfuseOutcome *outcome)
{
    for (size_t i = 0; i < outcome->n_hints; i++)
        print_hint(path, &outcome->hints[i]);
}

static void print_profile(const char *path, const ModelResult *model)
{
    const OperatorTime *end = model->profile + model->n_operators;

    if (model->n_operators)
        fprintf(stderr, "%12s %12s  %s%s\n", "ms before", "ms after", *path ? "in " : "operator",
                path);
    for (const OperatorTime *entry = model->profile; entry < end; entry++)
        fprintf(stderr, "%12.3f %12.3f  %s\n", entry->before_ms, entry->after_ms, entry->op);
}

/* Scripts get the one line alone. */
static void print_outcome(const JobResult *result, bool for_person)
{
    fprintf(stderr, "%s\n", result->summary);
    for (size_t i = 0; for_person && i < result->n_models; i++)
        print_profile(name_of_model(result, i), &result->models[i]);
    for (size_t i = 0; for_person && i < result->n_models; i++)
        print_hints(name_of_model(result, i), &result->models[i].outcome);
}

static const char *report_file(const Command *command)
{
    return command->report && strcmp(command->report, "-") != 0 ? command->report : NULL;
}

static bool run_job(Command *command, Problem *problem)
{
    Pipeline pipeline = {&command->settings.job, command->options,
                         progress_begin(cli_show_progress, &command->display),
                         .feeds = command->feeds, .plans = command->plans};
    JobResult result = {0};
    struct stat status;

    if (!check_report_path(report_file(command), problem) ||
        !overwrite_check(&pipeline, command->input, command->output, report_file(command), problem))
        return false;
    progress_limit_time(&pipeline.progress, command->settings.job.max_job_time);
    bool ok = stat(command->input, &status) == 0 && S_ISDIR(status.st_mode)
                  ? output_folder_run(&pipeline, command->input, command->output, &result, problem)
                  : pipeline_run(&pipeline, command->input, command->output, &result, problem);
    cli_clear_progress(&command->display);

    if (result.report && command->verbose)
        print_report(stderr, result.report);
    if (result.report && command->report) /* also where verification refused the model */
        ok &= write_report(command, result.report, ok ? problem : &(Problem){0});
    if (ok && command->packs)
        tell_unpacked(&result);
    if (ok)
        print_outcome(&result, command->display.style == SHOW_AUTO && isatty(STDERR_FILENO));
    result_free(&result);
    return ok;
}

/* As files_make_parents, but lists the folders that are new. */
static bool make_parents(const char *path, FileList *made, Problem *problem)
{
    for (const char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        Path folder = path_format("%.*s", (int)(slash - path), path);
        if (mkdir(folder.text, 0777) == 0) {
            if (!file_list_add(made, folder.text, 0))
                return FAIL_MEMORY(problem);
        } else if (errno != EEXIST) {
            return FAIL_ERRNO(problem, "cannot create the folder '%s'", folder.text);
        }
    }
    return true;
}

static bool run_command(Command *command, Problem *problem)
{
    const char *report = report_file(command);
    FileList made = {0};

    if (!cli_read_plans(command->options, &command->plans, problem) ||
        !prepare_packing(command, problem))
        return false;
    cli_catch_stop_signals();
    bool ok = make_parents(path_without_final_slash(command->output).text, &made, problem) &&
              (!report || make_parents(path_without_final_slash(report).text, &made, problem)) &&
              run_job(command, problem);
    for (size_t i = made.count; !ok && i--;)
        rmdir(made.entries[i].path); /* one that holds the report stays */
    file_list_free(&made);
    return ok;
}

int cli_optimize(const Arguments *arguments)
{
    json_auto_t *options = json_array();
    Command command = {.options = options};
    Problem problem;
    int status = EXIT_DONE;

    if (!read_command(arguments, &command, &problem))
        status = cli_fail(&problem, EXIT_USAGE);
    else if (!run_command(&command, &problem))
        status = cli_fail(&problem, EXIT_FAILED);

    plan_file_free(command.plans);
    settings_free(&command.settings);
    return cli_pass_signal_on(status);
}
