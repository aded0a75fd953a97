#include "pipeline/links.h"

#include "base/list.h"
#include "pipeline/options.h"

#include <stdlib.h>
#include <string.h>

#define MAX_PORTS 20000
#define CACHE_RANK 4

typedef struct {
    Links *links;
    size_t model;
    const Progress *progress;
    Problem *problem;
    bool ok;
} Listing;

static void add_port(void *context, const OnnxfusePort *port)
{
    Listing *listing = context;
    Links *links = listing->links;

    if (listing->ok && links->count == MAX_PORTS)
        listing->ok = FAIL(
            listing->problem, PROBLEM_MODEL_LIMIT,
            "the folder's models have more than %d inputs and outputs in all; send fewer models",
            MAX_PORTS);
    if (!listing->ok)
        return;
    Port *added = &links->ports[links->count];
    *added = (Port){listing->model, *port, false};
    added->port.name = strdup(port->name);
    listing->ok = added->port.name || FAIL_MEMORY(listing->problem);
    links->count += listing->ok;
}

static bool may_go_on(void *context, const char *stage, double fraction)
{
    Listing *listing = context;

    (void)fraction;
    listing->ok = listing->ok && progress_report(listing->progress, stage, 0, listing->problem);
    return listing->ok;
}

static bool list_ports(const JobSettings *settings, const char *folder, const char *path,
                       Listing *listing)
{
    Path model = path_format("%s/%s", folder, path);
    OnnxfuseError error;
    OnnxfuseJob job = {.input = model.text,
                       .max_memory = settings->max_job_memory,
                       .max_nodes = settings->max_nodes,
                       .on_progress = may_go_on,
                       .context = listing};

    if (onnxfuse_ports(&job, add_port, listing, &error) && listing->ok) {
        problem_set_core(listing->problem, &error);
        problem_prefix(listing->problem, path);
        return false;
    }
    return listing->ok;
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
static bool is_other_than_own_input(const Links *links, const Port *output, const char *name)
{
    const OnnxfusePort *given = &output->port;

    for (size_t i = 0; given->rank >= 0 && given->rank < CACHE_RANK && i < links->count; i++) {
        const OnnxfusePort *own = &links->ports[i].port;
        if (links->ports[i].model == output->model && !own->is_output &&
            strcmp(own->name, name) == 0)
            return own->rank != given->rank || (own->rank > 1 && own->dims[1] != given->dims[1]);
    }
    return false;
}

static bool may_read(const Links *links, const Port *input, const Port *output)
{
    if (input->port.is_output || input->model == output->model)
        return false;
    return strcmp(input->port.name, output->port.name) == 0 ||
           (input->port.holds_floats && output->port.holds_floats &&
            shape_fits(&output->port, &input->port) &&
            !is_other_than_own_input(links, output, input->port.name));
}

static bool mark_read_outputs(Links *links, const Progress *progress, Problem *problem)
{
    for (Port *output = links->ports; output < links->ports + links->count; output++) {
        for (size_t i = 0; output->port.is_output && !output->is_read && i < links->count; i++)
            output->is_read = may_read(links, &links->ports[i], output);
        if (!progress_report(progress, "load", 0, problem))
            return false;
    }
    return true;
}

static bool some_model_gives(const Links *links, ListItem name)
{
    for (const Port *each = links->ports; each < links->ports + links->count; each++)
        if (each->port.is_output && strlen(each->port.name) == name.length &&
            strncmp(each->port.name, name.text, name.length) == 0)
            return true;
    return false;
}

static bool check_named_outputs(const Links *links, const json_t *options, Problem *problem)
{
    json_auto_t *named = options_value(options, "outputs");

    FOR_ITEMS (name, json_string_value(named))
        if (!some_model_gives(links, name))
            return FAIL(problem, PROBLEM_INVALID_OPTION,
                        "outputs names '%.*s', which no model of the folder has",
                        name.length < 100 ? (int)name.length : 100, name.text);
    return true;
}

bool links_find(const Pipeline *pipeline, const char *folder, const FileList *models, Links *links,
                Problem *problem)
{
    Listing listing = {links, 0, &pipeline->progress, problem, .ok = true};

    *links = (Links){0};
    if (models->count < 2)
        return true;
    if (!(links->ports = malloc(MAX_PORTS * sizeof *links->ports)))
        return FAIL_MEMORY(problem);
    for (; listing.model < models->count; listing.model++)
        if (!list_ports(pipeline->settings, folder, models->entries[listing.model].path, &listing))
            return false;
    return mark_read_outputs(links, &pipeline->progress, problem) &&
           check_named_outputs(links, pipeline->options, problem);
}

json_t *links_options_for(const Links *links, size_t model, const json_t *options)
{
    json_auto_t *named = options_value(options, "outputs");
    json_t *own = json_copy((json_t *)options);
    Problem ignored; /* a name that is not UTF-8 is in no valid model */

    if (links->count)
        options_remove(own, "outputs"); /* a model with none of them keeps all of its own */
    for (const Port *each = links->ports; each < links->ports + links->count; each++) {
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

void links_free(Links *links)
{
    for (size_t i = 0; i < links->count; i++)
        free((char *)links->ports[i].port.name);
    free(links->ports);
    *links = (Links){0};
}
