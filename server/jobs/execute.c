#include "server/jobs/execute.h"

#include "pipeline/options.h"
#include "pipeline/pipeline.h"
#include "pipeline/samples/find.h"
#include "server/registry/registry.h"
#include "server/upload/unpack.h"

#include <stdlib.h>
#include <string.h>

/* Replicas also die of evictions and lost machines, through no fault of the job. */
enum { MAX_CRASHES = 2, MAX_CRASHES_AMONG_REPLICAS = 4 };

/* Marks on the progress bar. */
#define INPUT_READY 0.3
#define PUBLISHING 0.6

typedef struct {
    const Settings *settings;
    Job *job;
    Pipeline pipeline;
    Path upload, unpacked, result;
    const char *plan_name; /* the option `plan`, or NULL */
    PlanFile *plans;
    JobResult *outcomes;
    Problem *problem;
} Execution;

static bool check_crashes(const Execution *execution)
{
    int most = *execution->settings->database_url ? MAX_CRASHES_AMONG_REPLICAS : MAX_CRASHES;

    return execution->job->crashes < most ||
           FAIL(execution->problem, PROBLEM_CRASHED,
                "a daemon died %d times while running this job, so it is not run again; if it was "
                "killed for memory, give it more or lower max_job_memory",
                most);
}

/* The plan is one of the job's own files, and never any other of this machine's. */
static bool read_plans(Execution *execution, const Path *folder)
{
    OnnxfuseError error;
    Path name;

    if (!execution->plan_name || execution->plans)
        return true;
    if (!path_normalize(execution->plan_name, &name) ||
        !files_is_regular(PATH("%s/%s", folder->text, name.text)))
        return FAIL(
            execution->problem, PROBLEM_INVALID_OPTION,
            "plan names '%.200s', which is not among the job's files; send it with the model",
            execution->plan_name);
    execution->plans = plan_file_read(PATH("%s/%s", folder->text, name.text), &error);
    return execution->plans || FAIL_CORE(execution->problem, &error);
}

/* The job keeps the report of a refused result too. */
static bool optimize(Execution *execution, const Path *folder, const char *input,
                     const char *output)
{
    Job *job = execution->job;
    JobResult *result = execution->outcomes;

    if (!read_plans(execution, folder))
        return false;
    execution->pipeline.plans = execution->plans;

    bool ok = pipeline_run(&execution->pipeline, input, output, result, execution->problem);
    job->report = result->report;
    result->report = NULL;
    job->summary = ok ? strdup(result->summary) : NULL;
    return ok && (job->summary || FAIL_MEMORY(execution->problem));
}

static bool optimize_folder(Execution *execution, const Path *folder)
{
    return optimize(execution, folder, folder->text, execution->result.text);
}

static bool optimize_file(Execution *execution, const Path *folder, const char *name)
{
    Path output = path_format("%s/%s", execution->result.text, name);

    if (!files_make_parents(output.text))
        return FAIL_ERRNO(execution->problem, "cannot create the result's folder");
    if (!optimize(execution, folder, PATH("%s/%s", folder->text, name), output.text))
        return false;
    execution->job->file = strdup(name);
    return execution->job->file || FAIL_MEMORY(execution->problem);
}

static bool is_sample_beside(const FileEntry *lone, const FileEntry *file)
{
    return file != lone && samples_is_npz(file->path);
}

static bool has_samples_beside(const FileEntry *lone, const FileList *files)
{
    for (size_t i = 0; i < files->count; i++)
        if (is_sample_beside(lone, &files->entries[i]))
            return true;
    return false;
}

static bool add_samples(const Execution *execution, const FileEntry *lone, const FileList *files,
                        Intake *intake)
{
    for (const FileEntry *file = files->entries; file < files->entries + files->count; file++)
        if (is_sample_beside(lone, file) &&
            !intake_copy(intake, PATH("%s/%s", execution->upload.text, file->path), file->path,
                         execution->problem))
            return false;
    return true;
}

/* A lone file is a model, a compressed model or an archive. With samples it makes a folder. */
static bool optimize_lone_file(Execution *execution, const FileEntry *lone, const FileList *files)
{
    Progress unpacking = progress_part(&execution->pipeline.progress, 0, INPUT_READY);
    bool has_samples = has_samples_beside(lone, files);
    Intake intake;
    Packing packing;

    intake_init(&intake, execution->settings, execution->unpacked.text);
    if (!unpack(PATH("%s/%s", execution->upload.text, lone->path), &intake, &unpacking, &packing,
                execution->problem))
        return false;
    if (packing == PACKING_NONE)
        return has_samples ? optimize_folder(execution, &execution->upload)
                           : optimize_file(execution, &execution->upload, lone->path);
    if (!add_samples(execution, lone, files, &intake))
        return false;

    if (execution->job->attached) /* it will never be run again */
        files_remove_tree(execution->upload.text);
    execution->pipeline.progress = progress_part(&execution->pipeline.progress, INPUT_READY, 1);
    return packing == PACKING_COMPRESSED && !has_samples
               ? optimize_file(execution, &execution->unpacked, UNNAMED_MODEL)
               : optimize_folder(execution, &execution->unpacked);
}

/* A plan and .npz files that come beside one file leave that a lone one. NULL for a folder. */
static const FileEntry *find_lone_file(const Execution *execution, const FileList *files)
{
    const FileEntry *plan = NULL, *lone = NULL;
    Path name;

    if (files->count == 1)
        return files->entries;
    if (execution->plan_name && path_normalize(execution->plan_name, &name))
        plan = file_list_find(files, name.text);
    for (size_t i = 0; i < files->count; i++) {
        const FileEntry *file = &files->entries[i];
        if (file == plan || samples_is_npz(file->path))
            continue;
        if (lone)
            return NULL;
        lone = file;
    }
    return lone;
}

static bool optimize_upload(Execution *execution)
{
    FileList files;

    if (!check_crashes(execution) ||
        !files_list(execution->upload.text, &files, execution->problem))
        return false;
    progress_limit_time(&execution->pipeline.progress, execution->settings->job.max_job_time);
    const FileEntry *lone = find_lone_file(execution, &files);
    bool ok = (files.count == 1 || read_plans(execution, &execution->upload)) &&
              (lone ? optimize_lone_file(execution, lone, &files)
                    : optimize_folder(execution, &execution->upload));
    file_list_free(&files);
    return ok;
}

static bool optimize_for(Execution *execution, const Registry *registry)
{
    json_auto_t *options = json_copy(execution->job->options);

    if (registry->suggest_options && !execution->plan_name)
        registry->suggest_options(execution->unpacked.text, options);
    execution->pipeline.options = options;
    bool ok = optimize_folder(execution, &execution->unpacked);
    execution->pipeline.options = execution->job->options;
    return ok;
}

static bool fetch_optimize_publish(Execution *execution, const Registry *registry,
                                   Transfer *transfer)
{
    Progress whole = execution->pipeline.progress;
    Job *job = execution->job;

    transfer->client.progress = progress_part(&whole, 0, INPUT_READY);
    if (!check_crashes(execution) || !registry->fetch(transfer))
        return false;

    execution->pipeline.progress = progress_part(&whole, INPUT_READY, PUBLISHING);
    progress_limit_time(&execution->pipeline.progress, execution->settings->job.max_job_time);
    if (!optimize_for(execution, registry))
        return false;

    transfer->client.progress = progress_part(&whole, PUBLISHING, 1);
    transfer->client.stage = "publish";
    transfer->client.done = 0;
    transfer->result_folder = execution->result.text;
    transfer->report = job->report;
    transfer->summary = job->summary;
    transfer->min_runtime = result_min_runtime(execution->outcomes);
    job->publication = registry->publish(transfer);
    return job->publication != NULL;
}

static bool optimize_from_registry(Execution *execution)
{
    const char *name = text_member(execution->job->source, "type");
    json_auto_t *memory = json_object();
    Transfer transfer = {
        .source = execution->job->source, .memory = memory, .problem = execution->problem};
    const Registry *registry = registry_find(execution->settings, name, &transfer.client);

    if (!registry)
        return FAIL(execution->problem, PROBLEM_REGISTRY_ERROR, "%s is no longer set up", name);
    intake_init(&transfer.intake, execution->settings, execution->unpacked.text);

    bool ok = fetch_optimize_publish(execution, registry, &transfer);
    if (!ok && registry->report_failure && execution->problem->code != PROBLEM_CANCELLED) {
        Problem untold = {0};
        transfer.problem = &untold;
        registry->report_failure(&transfer, execution->problem);
        if (untold.code == PROBLEM_CANCELLED) /* after a restart it runs again, and tells */
            *execution->problem = untold;
    }
    answer_clear(&transfer.answer);
    client_close(&transfer.client);
    return ok;
}

bool job_execute(const Settings *settings, Job *job, const Progress *progress, JobResult *result)
{
    if (!options_check(job->options, &job->error))
        return false;

    json_auto_t *plan_name = options_value(job->options, "plan");
    Execution execution = {
        .settings = settings,
        .job = job,
        .pipeline = {&settings->job, job->options, .progress = *progress},
        .upload = job_path(settings, job->id, JOB_UPLOAD),
        .unpacked = job_path(settings, job->id, JOB_UNPACKED),
        .result = job_path(settings, job->id, JOB_RESULT),
        .plan_name = json_string_value(plan_name),
        .outcomes = result,
        .problem = &job->error,
    };
    bool ok = job_is_upload(job) ? optimize_upload(&execution) : optimize_from_registry(&execution);

    plan_file_free(execution.plans);
    return ok;
}
