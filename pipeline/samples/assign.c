/* A set belongs to the nearest folder around it that has models, and there goes to those that it
 * suits best. Of equals, a model that starts a chain comes first. So a set that is wrong for all is
 * told of where it was most likely meant, and nowhere else. */
#include "pipeline/samples/assign.h"

#include "pipeline/samples/find.h"
#include "pipeline/samples/read.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    json_t *set;
    const char *path; /* within the folder */
    size_t home;      /* the length of the part of it that is the models' folder */
    bool is_declared; /* as inputs, so that it is told of even if it suits no model */
    uint8_t *grades;  /* for each model; 0 for one that is elsewhere */
    uint8_t best;
} Candidate;

typedef struct {
    const Pipeline *pipeline;
    const char *folder;
    const Program *program;
    Candidate *candidates;
    size_t count;
    Problem *problem;

    size_t model; /* that is being rated */
    OnnxfuseJob job;
    bool is_stopped;
} Assignment;

static uint8_t grade_of(OnnxfuseFit fit, bool starts_chain)
{
    return (uint8_t)(1 + 2 * fit + starts_chain);
}

static const char *path_of(const Assignment *assignment, size_t model)
{
    return assignment->program->models->entries[model].path;
}

static bool is_at_home(const Assignment *assignment, const Candidate *candidate, size_t model)
{
    return strncmp(path_of(assignment, model), candidate->path, candidate->home) == 0;
}

static size_t home_of(const Assignment *assignment, const char *path)
{
    size_t home = 0;

    for (size_t model = 0; model < assignment->program->models->count; model++) {
        const char *other = path_of(assignment, model);
        if (strncmp(path, other, home) != 0)
            continue;
        for (size_t i = home; path[i] && path[i] == other[i]; i++)
            home = path[i] == '/' ? i + 1 : home;
    }
    return home;
}

/* Takes over `candidate.set`. */
static bool add_candidate(Assignment *assignment, Candidate candidate)
{
    candidate.grades = calloc(assignment->program->models->count, 1);
    assignment->candidates[assignment->count++] = candidate;
    return candidate.set && candidate.grades;
}

static bool add_named(Assignment *assignment)
{
    json_auto_t *sets = samples_named_by(assignment->pipeline->feeds);
    bool ok =
        sets && (assignment->candidates = calloc(json_array_size(sets) + 1, sizeof(Candidate)));

    for (size_t i = 0; ok && i < json_array_size(sets); i++)
        ok = add_candidate(
            assignment, (Candidate){json_incref(json_array_get(sets, i)), "", .is_declared = true});
    return ok;
}

static bool add_found(Assignment *assignment, const FileList *found)
{
    bool ok = (assignment->candidates = calloc(found->count + 1, sizeof(Candidate))) != NULL;

    for (size_t i = 0; ok && i < found->count; i++) {
        const char *path = found->entries[i].path;
        size_t home = home_of(assignment, path);
        json_t *set = sample_set_new(PATH("%s/%s", assignment->folder, path), path + home);
        bool is_declared = !samples_is_npz(path) || samples_is_declared(path);
        ok = add_candidate(assignment, (Candidate){set, path, home, .is_declared = is_declared});
    }
    return ok;
}

static bool starts_chain(const Program *program, size_t model)
{
    for (size_t i = 0; i < program->n_links; i++)
        if (program->links[i].input->model == model && program->links[i].output->model != model)
            return false;
    return true;
}

static void grade_candidates(void *context, const OnnxfuseSignature *signature)
{
    Assignment *assignment = context;
    bool is_first = starts_chain(assignment->program, assignment->model);

    for (size_t i = 0; i < assignment->count && !assignment->is_stopped; i++) {
        Candidate *candidate = &assignment->candidates[i];
        if (!is_at_home(assignment, candidate, assignment->model))
            continue;

        uint8_t grade =
            grade_of(sample_set_rate(&assignment->job, candidate->set, signature), is_first);
        candidate->grades[assignment->model] = grade;
        candidate->best = grade > candidate->best ? grade : candidate->best;
        assignment->is_stopped =
            !progress_report(&assignment->pipeline->progress, "load", 0, assignment->problem);
    }
}

/* A model that cannot be read here gets no set, and its own job says what is wrong. */
static bool grade_model(Assignment *assignment, size_t model)
{
    Path original = path_format("%s/%s", assignment->folder, path_of(assignment, model));
    ProgressRelay relay = {.progress = &assignment->pipeline->progress};

    assignment->model = model;
    assignment->job = pipeline_job(assignment->pipeline, original.text, &relay);
    onnxfuse_read_signature(&assignment->job, grade_candidates, assignment, &(OnnxfuseError){0});
    return !assignment->is_stopped;
}

static bool is_stray(const Candidate *candidate)
{
    return !candidate->is_declared && candidate->best <= grade_of(ONNXFUSE_FIT_NONE, true);
}

static bool give_sets(const Assignment *assignment, size_t model, json_t *samples)
{
    Path original = path_format("%s/%s", assignment->folder, path_of(assignment, model));
    bool ok = true;

    for (size_t i = 0; ok && i < assignment->count; i++) {
        const Candidate *candidate = &assignment->candidates[i];
        if (!candidate->best || candidate->grades[model] != candidate->best)
            continue;
        ok = is_stray(candidate)
                 ? samples_note_stray(samples, original.text, candidate->path + candidate->home)
                 : samples_add(samples, original.text, candidate->set);
    }
    return ok;
}

static bool assign(Assignment *assignment, json_t *samples)
{
    size_t n_models = assignment->count ? assignment->program->models->count : 0;

    for (size_t model = 0; model < n_models; model++)
        if (!grade_model(assignment, model))
            return false;
    for (size_t model = 0; model < n_models; model++)
        if (!give_sets(assignment, model, samples))
            return FAIL_MEMORY(assignment->problem);
    return true;
}

json_t *samples_of_folder(const Pipeline *pipeline, const char *folder, const FileList *files,
                          const Program *program, Problem *problem)
{
    Assignment assignment = {pipeline, folder, program, .problem = problem};
    json_auto_t *samples = json_object();
    FileList found = {0};
    bool listed = pipeline->feeds ? add_named(&assignment)
                                  : samples_among(files, &found) && add_found(&assignment, &found);
    bool ok = samples && listed ? assign(&assignment, samples) : FAIL_MEMORY(problem);

    for (size_t i = 0; i < assignment.count; i++) {
        json_decref(assignment.candidates[i].set);
        free(assignment.candidates[i].grades);
    }
    free(assignment.candidates);
    file_list_free(&found);
    return ok ? json_incref(samples) : NULL;
}
