#include "pipeline/shared_beams.h"

static bool makes_shared_rows(const Program *program, size_t model)
{
    for (const Port *port = program->ports; port < program->ports + program->n_ports; port++)
        if (port->model == model && port->port.is_output && port->port.shares_rows)
            return true;
    return false;
}

/* A later step takes a row for each beam too, but only if all of the encoder's caches have that. */
static const Link *find_misfit(const Program *program)
{
    for (const Link *link = program->links; link < program->links + program->n_links; link++)
        if (link->is_cache && link->output->port.shares_rows != link->input->port.shares_rows &&
            makes_shared_rows(program, link->output->model))
            return link;
    return NULL;
}

bool shared_beams_check(const Pipeline *pipeline, const char *folder, const FileList *models,
                        Problem *problem)
{
    Program results;
    bool ok = program_link(pipeline, folder, models, &results, problem);
    const Link *misfit = ok ? find_misfit(&results) : NULL;

    if (misfit)
        ok = FAIL(problem, PROBLEM_INVALID_OPTION,
                  "beams=shared: '%.200s' and '%.200s' cannot both share between beams the KV "
                  "cache '%.200s'; leave the option out",
                  models->entries[misfit->output->model].path,
                  models->entries[misfit->input->model].path, misfit->input->port.name);
    program_free(&results);
    return ok;
}
