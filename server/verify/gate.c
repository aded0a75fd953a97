#include "server/verify/gate.h"

#include "server/base/clock.h"
#include "server/base/files.h"
#include "server/verify/blame.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define OPTIMIZED 0.25 /* on the progress bar */

typedef struct {
    const Pipeline *pipeline;
    const char *input, *output;
    Path scratch, draft;
    OnnxfuseResult *result;
    Problem *problem;
} Gate;

static bool record(const Gate *gate, json_t *report, json_t *verification, double seconds)
{
    OnnxfuseResult *result = gate->result;
    const json_t *speedup = json_object_get(json_object_get(verification, "latency"), "speedup");
    char ending[64] = "";

    text_append(ending, sizeof ending, "; verification %s", text_member(verification, "status"));
    if (speedup)
        text_append(ending, sizeof ending, ", speed-up %.2f", json_number_value(speedup));
    result->summary[sizeof result->summary - 1 - strlen(ending)] = '\0';
    text_append(result->summary, sizeof result->summary, "%s", ending);

    json_object_set_new(json_object_get(report, "timings_ms"), "verify",
                        json_integer(llround(seconds * 1000)));
    free(result->report);
    result->report = json_object_set(report, "verification", verification) == 0
                         ? text_from_json(report, JSON_INDENT(2))
                         : NULL;
    return result->report || FAIL_MEMORY(gate->problem);
}

static bool admit(const Gate *gate, const json_t *verification)
{
    const char *detail = text_member(verification, "detail");
    bool required = strcmp(onnxfuse_options_get(gate->pipeline->options, "verify"), "require") == 0;

    if (status_of(verification) == VERDICT_FAILED)
        return FAIL(gate->problem, PROBLEM_VERIFICATION_FAILED, "verification failed: %s", detail);
    return status_of(verification) == VERDICT_PASSED || !required ||
           FAIL(gate->problem, PROBLEM_NOT_VERIFIED,
                "verify is 'require', but verification was inconclusive: %s", detail);
}

static bool verify_draft(const Gate *gate, json_t *report)
{
    const Pipeline *pipeline = gate->pipeline;
    json_auto_t *options = options_of_report(report, NULL, NULL);
    double start = clock_seconds();
    Check check = {.settings = pipeline->settings,
                   .original = gate->input,
                   .result = gate->draft.text,
                   .scratch = gate->scratch.text,
                   .options = options,
                   .timed = true,
                   .deadline = start + pipeline->settings->max_verify_time,
                   .progress = progress_part(&pipeline->progress, OPTIMIZED, 1)};
    json_auto_t *verification = supervise(&check, gate->problem);

    if (verification && status_of(verification) == VERDICT_FAILED) {
        check.progress = progress_part(&check.progress, 1, 1);
        blame(&check, report, verification);
        if (!progress_report(&check.progress, "verify", 1, gate->problem) &&
            gate->problem->code == PROBLEM_CANCELLED)
            return false;
    }
    return verification && record(gate, report, verification, clock_seconds() - start) &&
           admit(gate, verification);
}

/* Like the core, this replaces no device, pipe or folder. */
static bool check_replaceable(const char *path, Problem *problem)
{
    struct stat status;

    return stat(path, &status) != 0 || S_ISREG(status.st_mode) ||
           FAIL(problem, PROBLEM_IO_ERROR, "cannot write '%s': it is not a regular file", path);
}

static bool move_out(const Gate *gate, const char *suffix)
{
    Path path = path_format("%s%s", gate->output, suffix);

    return check_replaceable(path.text, gate->problem) &&
           (rename(PATH("%s%s", gate->draft.text, suffix), path.text) == 0 ||
            FAIL_ERRNO(gate->problem, "cannot write '%s'", path.text));
}

static bool pass_through(const Gate *gate)
{
    Pipeline optimizing = *gate->pipeline;

    optimizing.progress = progress_part(&optimizing.progress, 0, OPTIMIZED);
    if (!files_make_parents(gate->draft.text))
        return FAIL_ERRNO(gate->problem, "cannot write '%s'", gate->output);
    if (!pipeline_optimize(&optimizing, gate->input, gate->draft.text, gate->result, gate->problem))
        return false;

    json_auto_t *report = json_loads(gate->result->report, 0, NULL);
    return (report || FAIL_MEMORY(gate->problem)) && verify_draft(gate, report) &&
           (!gate->result->external_data || move_out(gate, ".data")) && move_out(gate, "");
}

bool gate_run(const Pipeline *pipeline, const char *input, const char *output,
              OnnxfuseResult *result, Problem *problem)
{
    Gate gate = {pipeline, input, output, .result = result, .problem = problem};

    gate.scratch = path_format("%s.onnxfuse-XXXXXX", path_folder(output).text);
    if (!check_replaceable(output, problem))
        return false;
    if (!mkdtemp(gate.scratch.text))
        return FAIL_ERRNO(problem, "cannot write '%s'", output);
    /* It keeps its name, by which it refers to its external data. */
    gate.draft = path_format("%s/draft/%s", gate.scratch.text, path_name(output));

    bool ok = pass_through(&gate);
    files_remove_tree(gate.scratch.text);
    if (!ok && problem->code != PROBLEM_VERIFICATION_FAILED &&
        problem->code != PROBLEM_NOT_VERIFIED) {
        free(result->report);
        result->report = NULL;
    }
    return ok;
}
