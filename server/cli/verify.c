/* onnxfuse verify: the check of a job, for two models that already exist. */
#include "pipeline/verify.h"
#include "pipeline/options.h"
#include "pipeline/pipeline.h"
#include "pipeline/samples/find.h"
#include "server/cli/cli.h"
#include "support/files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Keys in a ModelProto: a field's number, and its wire type in the low three bits. */
enum { WIRE_MASK = 7, WIRE_VARINT = 0, WIRE_BYTES = 2, METADATA_PROPS = 14 << 3 | WIRE_BYTES };

typedef struct {
    const char *models[2];
    size_t count;
    const char *feeds;
    Settings settings;
    json_t *options;
    ProgressDisplay display;
} Command;

static bool take_argument(Command *command, const Argument *argument, Problem *problem)
{
    if (strcmp(argument->name, "progress") == 0)
        return cli_choose_progress(&command->display, argument->value, problem);
    if (strcmp(argument->name, "feeds") == 0)
        return cli_take_feeds(argument, &command->feeds, problem);
    if (*argument->name)
        return cli_take_job_flag(argument, &command->settings, command->options, problem);
    if (command->count < COUNT(command->models))
        command->models[command->count] = argument->value;
    command->count++;
    return true;
}

static bool read_command(const Arguments *arguments, Command *command, Problem *problem)
{
    if (!cli_load_settings(arguments, &command->settings, problem))
        return false;
    for (size_t i = 0; i < arguments->count; i++)
        if (!take_argument(command, &arguments->items[i], problem))
            return false;
    if (command->count != COUNT(command->models))
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "usage: onnxfuse verify ORIGINAL RESULT [flags]");
    if (!*command->settings.job.ort_library)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "name the ONNX Runtime library with --ort-library");
    return options_check(command->options, problem);
}

static bool check_model_path(const char *path, Problem *problem)
{
    struct stat status;

    if (stat(path, &status) != 0 || access(path, R_OK) != 0)
        return FAIL_ERRNO(problem, "cannot read '%s'", path);
    return S_ISREG(status.st_mode) ||
           FAIL(problem, PROBLEM_INVALID_OPTION, "'%s' is %s; verify compares two model files",
                path, S_ISDIR(status.st_mode) ? "a folder" : "not a regular file");
}

static bool read_varint(FILE *file, uint64_t *number)
{
    *number = 0;
    for (int shift = 0, byte; shift < 63 && (byte = getc(file)) != EOF; shift += 7) {
        *number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

/* Reads an entry of the metadata, and leaves `release` alone unless it is min_runtime. */
static bool read_stamp(FILE *file, size_t size, ShortText *release)
{
    static const char key[] = "\n\vmin_runtime\x12"; /* the value's length follows, in one byte */
    char entry[sizeof release->text] = "";

    if (size >= sizeof entry)
        return fseeko(file, (off_t)size, SEEK_CUR) == 0;
    if (fread(entry, 1, size, file) != size)
        return false;
    if (text_starts_with(entry, key))
        text_copy(release->text, sizeof release->text, entry + sizeof key);
    return true;
}

/* Steps over the model's top-level fields, so that no weight is read. Empty where it has none. */
static ShortText stamped_min_runtime(const char *path)
{
    FILE *file = fopen(path, "re");
    ShortText release = {""};
    uint64_t key, number;
    bool ok = file != NULL;

    while (ok && read_varint(file, &key) && read_varint(file, &number))
        if (key == METADATA_PROPS)
            ok = read_stamp(file, number, &release);
        else if ((key & WIRE_MASK) != WIRE_VARINT)
            ok = (key & WIRE_MASK) == WIRE_BYTES && fseeko(file, (off_t)number, SEEK_CUR) == 0;
    if (file)
        fclose(file);
    return release;
}

static bool compare(const Command *command, const Pipeline *pipeline,
                    const OnnxfuseOptions *options, Verification *verification, Problem *problem)
{
    const char *temporary = getenv("TMPDIR");
    Path scratch = path_format("%s/onnxfuse-XXXXXX", temporary ? temporary : P_tmpdir);

    json_auto_t *samples = samples_of_model(command->models[0], command->feeds);
    if (!samples)
        return FAIL_MEMORY(problem);
    cli_catch_stop_signals();
    if (!mkdtemp(scratch.text))
        return FAIL_ERRNO(problem, "cannot create '%s'", scratch.text);

    Baseline baseline = {pipeline->settings, command->models[0], samples, .scratch = scratch.text};
    ShortText min_runtime = stamped_min_runtime(command->models[1]);
    Check check = {.baseline = &baseline,
                   .result = command->models[1],
                   .min_runtime = min_runtime.text,
                   .options = options,
                   .timed = true,
                   .deadline = progress_clock() + pipeline->settings->max_verify_time,
                   .progress = pipeline->progress};
    bool ok = verify_result(&check, verification, problem);
    baseline_free(&baseline);
    files_remove_tree(scratch.text);
    return ok;
}

static bool tell_verdict(const Verification *verification, Problem *problem)
{
    json_auto_t *misfit = verification_misfit(verification);
    json_auto_t *document = verification_to_json(verification);

    if (misfit)
        fprintf(stderr, "onnxfuse: %s\n", json_string_value(misfit));
    if (json_dumpf(document, stdout, JSON_INDENT(2) | JSON_DIGITS) != 0 || puts("") < 0 ||
        fflush(stdout) != 0)
        return FAIL_ERRNO(problem, "cannot write the verdict");
    return verification->verdict == VERDICT_PASSED ||
           FAIL(problem,
                verification->verdict == VERDICT_FAILED ? PROBLEM_VERIFICATION_FAILED
                                                        : PROBLEM_NOT_VERIFIED,
                "%s", verification->detail);
}

static bool run_command(Command *command, Problem *problem)
{
    PlanFile *plans;

    if (!check_model_path(command->models[0], problem) ||
        !check_model_path(command->models[1], problem) ||
        !cli_read_plans(command->options, &plans, problem))
        return false;

    Pipeline pipeline = {&command->settings.job, command->options,
                         progress_begin(cli_show_progress, &command->display), .plans = plans};
    OnnxfuseOptions *options = pipeline_options_for(&pipeline, command->models[0], problem);
    Verification verification = {0};
    bool ok = options && compare(command, &pipeline, options, &verification, problem);

    cli_clear_progress(&command->display);
    ok = ok && tell_verdict(&verification, problem);
    verification_free(&verification);
    onnxfuse_options_free(options);
    plan_file_free(plans);
    return ok;
}

int cli_verify(const Arguments *arguments)
{
    json_auto_t *options = json_array();
    Command command = {.options = options};
    Problem problem;
    int status = EXIT_DONE;

    if (!read_command(arguments, &command, &problem))
        status = cli_fail(&problem, EXIT_USAGE);
    else if (!run_command(&command, &problem))
        status = cli_fail(&problem, EXIT_FAILED);
    settings_free(&command.settings);
    return cli_pass_signal_on(status);
}
