#include "pipeline/program.h"

#include "base/list.h"
#include "pipeline/links.h"
#include "pipeline/options.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PORTS 20000

typedef struct {
    Program *program;
    size_t model;
    Problem *problem;
    bool ok;
} Listing;

static void add_port(void *context, const OnnxfusePort *port)
{
    Listing *listing = context;
    Program *program = listing->program;

    if (listing->ok && program->n_ports == MAX_PORTS)
        listing->ok = FAIL(
            listing->problem, PROBLEM_MODEL_LIMIT,
            "the folder's models have more than %d inputs and outputs in all; send fewer models",
            MAX_PORTS);
    if (!listing->ok)
        return;
    Port *added = &program->ports[program->n_ports];
    *added = (Port){listing->model, *port, false};
    added->port.name = strdup(port->name);
    listing->ok = added->port.name || FAIL_MEMORY(listing->problem);
    program->n_ports += listing->ok;
}

static bool list_ports(const Pipeline *pipeline, const char *folder, Listing *listing)
{
    const char *path = listing->program->models->entries[listing->model].path;
    Path model = path_format("%s/%s", folder, path);
    ProgressRelay relay = {.progress = &pipeline->progress};
    OnnxfuseJob job = pipeline_job(pipeline, model.text, &relay);
    OnnxfuseError error;

    if (onnxfuse_ports(&job, add_port, listing, &error) == ONNXFUSE_OK || !listing->ok)
        return listing->ok;
    pipeline_job_failed(&relay, &error, listing->problem);
    if (!relay.reason.code)
        problem_prefix(listing->problem, path);
    return false;
}

static bool same_width(const OnnxfusePort *a, const OnnxfusePort *b)
{
    return a->rank > 1 && b->rank > 1 && a->dims[a->rank - 1] > 1 &&
           a->dims[a->rank - 1] == b->dims[b->rank - 1];
}

/* The input fixes some size, and the output contradicts none. */
static bool shape_fits(const OnnxfusePort *output, const OnnxfusePort *input)
{
    bool agrees = false;

    if (output->rank != input->rank)
        return output->rank < 0 ||
               (same_width(output, input) && output->rank < CACHE_RANK && input->rank < CACHE_RANK);
    for (int axis = 1; axis < input->rank; axis++) {
        if (input->dims[axis] >= 0 && output->dims[axis] >= 0 &&
            input->dims[axis] != output->dims[axis])
            return false;
        agrees |= input->dims[axis] > 1 && (output->dims[axis] > 1 || axis == input->rank - 1);
    }
    return agrees;
}

/* Two decoders both read their encoder's states. The one's own states, of another length, are not
 * what the other reads. */
static bool is_other_than_own_input(const Program *program, const Port *output, const char *name)
{
    const OnnxfusePort *given = &output->port;

    for (size_t i = 0; given->rank >= 0 && given->rank < CACHE_RANK && i < program->n_ports; i++) {
        const OnnxfusePort *own = &program->ports[i].port;
        if (program->ports[i].model == output->model && !own->is_output &&
            strcmp(own->name, name) == 0)
            return own->rank != given->rank || (own->rank > 1 && own->dims[1] != given->dims[1]);
    }
    return false;
}

static bool may_read(const Program *program, const Port *input, const Port *output)
{
    if (input->port.is_output || input->model == output->model)
        return false;
    return strcmp(input->port.name, output->port.name) == 0 ||
           (input->port.holds_floats && output->port.holds_floats &&
            shape_fits(&output->port, &input->port) &&
            !is_other_than_own_input(program, output, input->port.name));
}

static bool mark_read_outputs(Program *program, const Progress *progress, Problem *problem)
{
    for (size_t i = 0; i < program->n_links; i++)
        program->ports[program->links[i].output - program->ports].is_read = true;
    for (Port *output = program->ports; output < program->ports + program->n_ports; output++) {
        for (size_t i = 0; output->port.is_output && !output->is_read && i < program->n_ports; i++)
            output->is_read = may_read(program, &program->ports[i], output);
        if (!progress_report(progress, "load", 0, problem))
            return false;
    }
    return true;
}

static bool some_model_gives(const Program *program, ListItem name)
{
    for (const Port *each = program->ports; each < program->ports + program->n_ports; each++)
        if (each->port.is_output && strlen(each->port.name) == name.length &&
            strncmp(each->port.name, name.text, name.length) == 0)
            return true;
    return false;
}

static bool check_named_outputs(const Program *program, const json_t *options, Problem *problem)
{
    json_auto_t *named = options_value(options, "outputs");

    FOR_ITEMS (name, json_string_value(named))
        if (!some_model_gives(program, name))
            return FAIL(problem, PROBLEM_INVALID_OPTION,
                        "outputs names '%.*s', which no model of the folder has",
                        name.length < 100 ? (int)name.length : 100, name.text);
    return true;
}

bool program_link(const Pipeline *pipeline, const char *folder, const FileList *models,
                  Program *program, Problem *problem)
{
    Listing listing = {program, 0, problem, .ok = true};

    *program = (Program){.models = models};
    if (!(program->ports = malloc(MAX_PORTS * sizeof *program->ports)))
        return FAIL_MEMORY(problem);
    for (; listing.model < models->count; listing.model++)
        if (!list_ports(pipeline, folder, &listing))
            return false;
    return links_find(program, &pipeline->progress, problem);
}

bool program_read(const Pipeline *pipeline, const char *folder, const FileList *models,
                  Program *program, Problem *problem)
{
    *program = (Program){.models = models};
    if (models->count < 2)
        return true;
    return program_link(pipeline, folder, models, program, problem) &&
           mark_read_outputs(program, &pipeline->progress, problem) &&
           check_named_outputs(program, pipeline->options, problem);
}

json_t *program_options_for(const Program *program, size_t model, const json_t *options)
{
    json_auto_t *named = options_value(options, "outputs");
    json_t *own = json_copy((json_t *)options);
    Problem ignored; /* a name that is not UTF-8 is in no valid model */

    if (program->n_ports)
        options_remove(own, "outputs"); /* a model with none of them keeps all of its own */
    for (const Port *each = program->ports; each < program->ports + program->n_ports; each++) {
        const char *name = each->port.name;
        if (each->model != model || !each->port.is_output)
            continue;
        if (named && (each->is_read || list_has(json_string_value(named), name)))
            options_add(own, "outputs", name, &ignored);
        if (each->is_read && each->port.rank < CACHE_RANK)
            options_add(own, "keep_whole", name, &ignored);
    }
    return own;
}

void program_free(Program *program)
{
    for (size_t i = 0; i < program->n_ports; i++)
        free((char *)program->ports[i].port.name);
    free(program->ports);
    free(program->links);
    *program = (Program){0};
}
