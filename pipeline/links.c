#include "pipeline/links.h"

#include <stdlib.h>
#include <string.h>

#define STATES_RANK 3 /* [batch, length, width] */
#define MAX_STEM 128

/* What a port has to do with a cache. */
typedef struct {
    bool has_stem;
    char stem[MAX_STEM]; /* what an input and the output that feeds it have in common */
    const Port *partner; /* in its own model */
} CachePort;

typedef struct {
    const Port *begin, *end;
    bool takes_cache;
    bool has_switch; /* between the first step and later ones, as a merged decoder has */
} Member;

typedef struct {
    Program *program;
    CachePort *caches; /* one for each port */
    Member *members;   /* one for each model */
} Finder;

static CachePort *cache_of(const Finder *finder, const Port *port)
{
    return &finder->caches[port - finder->program->ports];
}

/* "past_key_values.0.key" and "present.0.key" both leave ".0.key". */
static CachePort read_name(const OnnxfusePort *port)
{
    static const char *const markers[] = {"new_past_key_values",
                                          "present_key_values",
                                          "past_key_values",
                                          "new_past",
                                          "present",
                                          "past"};
    CachePort cache = {.has_stem = false};
    const char *name = port->name;

    if (strlen(name) >= MAX_STEM)
        return cache;
    for (size_t i = 0; i < COUNT(markers) && !cache.has_stem; i++) {
        const char *marker = strstr(name, markers[i]);
        if (marker)
            text_append(cache.stem, MAX_STEM, "%.*s*%s", (int)(marker - name), name,
                        marker + strlen(markers[i]));
        cache.has_stem = marker != NULL;
    }
    if (!cache.has_stem && port->is_output) {
        text_copy(cache.stem, MAX_STEM, name);
        cache.has_stem = true;
    }
    return cache;
}

/* Nothing that is known of the two stands against it. */
static bool can_feed(const OnnxfusePort *output, const OnnxfusePort *input)
{
    if (!output->is_output || (output->type && input->type && output->type != input->type))
        return false;
    if (output->rank < 0 || input->rank < 0)
        return true;
    for (int axis = 0; output->rank == input->rank && axis < input->rank; axis++)
        if (input->dims[axis] >= 0 && output->dims[axis] >= 0 &&
            input->dims[axis] != output->dims[axis])
            return false;
    return output->rank == input->rank;
}

static bool share_stem(const Finder *finder, const Port *output, const Port *input)
{
    const CachePort *from = cache_of(finder, output), *to = cache_of(finder, input);

    return from->has_stem && to->has_stem && strcmp(from->stem, to->stem) == 0;
}

/* The two differ in one length alone, and end in a fixed width. */
static bool grows_from(const Finder *finder, const Port *output, const Port *input)
{
    const OnnxfusePort *from = &input->port, *to = &output->port;
    int differing = 0;

    if (!cache_of(finder, output)->has_stem || !from->holds_floats || from->rank < CACHE_RANK ||
        to->rank != from->rank || from->dims[from->rank - 1] < 0)
        return false;
    for (int axis = 0; axis < from->rank; axis++) {
        if (from->dims[axis] != to->dims[axis] && (from->dims[axis] >= 0 || to->dims[axis] >= 0))
            return false;
        differing += from->dims[axis] != to->dims[axis];
    }
    return differing == 1;
}

typedef bool (*Matches)(const Finder *finder, const Port *output, const Port *input);

/* Exporters list a cache's inputs and its outputs in the same order. */
static void pair_own_caches(const Finder *finder, Member *member, Matches matches)
{
    for (const Port *input = member->begin; input < member->end; input++) {
        CachePort *to = cache_of(finder, input);
        for (const Port *output = member->begin;
             !input->port.is_output && !to->partner && output < member->end; output++) {
            CachePort *from = cache_of(finder, output);
            if (from->partner || !can_feed(&output->port, &input->port) ||
                !matches(finder, output, input))
                continue;
            *to = *from;
            to->partner = output;
            from->partner = input;
            member->takes_cache = true;
        }
    }
}

static bool is_switch(const OnnxfusePort *port)
{
    const int32_t bool_type = 9;

    return !port->is_output && port->type == bool_type &&
           (port->rank == 0 || (port->rank == 1 && port->dims[0] == 1));
}

static void read_ports(const Finder *finder)
{
    const Program *program = finder->program;

    for (const Port *port = program->ports; port < program->ports + program->n_ports; port++) {
        Member *member = &finder->members[port->model];
        member->begin = member->begin ? member->begin : port;
        member->end = port + 1;
        member->has_switch |= is_switch(&port->port);
        *cache_of(finder, port) = read_name(&port->port);
    }
}

static bool has_input(const Member *member, const char *name)
{
    for (const Port *port = member->begin; port < member->end; port++)
        if (!port->port.is_output && strcmp(port->port.name, name) == 0)
            return true;
    return false;
}

static bool reads_by_name(const Member *reader, const Member *source)
{
    for (const Port *port = source->begin; port < source->end; port++)
        if (port->port.is_output && has_input(reader, port->port.name))
            return true;
    return false;
}

/* How well another model's output suits an input. */
typedef enum { FIT_NONE, FIT_LIKELY, FIT_SURE } Fit;

/* A model that takes only later steps gets its first cache from one that takes the first. */
static Fit fit_as_cache(const Finder *finder, const Port *output, const Port *input)
{
    const Member *from = &finder->members[output->model];

    if (finder->members[input->model].has_switch || !share_stem(finder, output, input))
        return FIT_NONE;
    return !from->takes_cache ? FIT_SURE : from->has_switch ? FIT_LIKELY : FIT_NONE;
}

/* A model that has this input too is a sibling, and no source of it. Against a name that leads
 * the other way, a shape counts for nothing. */
static Fit fit_as_state(const Finder *finder, const Port *output, const Port *input)
{
    const Member *member = &finder->members[output->model];
    const OnnxfusePort *from = &output->port, *to = &input->port;
    bool by_name = strcmp(from->name, to->name) == 0;
    bool by_shape = !member->takes_cache && to->holds_floats && to->rank == STATES_RANK &&
                    from->rank == STATES_RANK && to->dims[STATES_RANK - 1] > 1 &&
                    from->dims[STATES_RANK - 1] == to->dims[STATES_RANK - 1];

    if ((!by_name && !by_shape) || has_input(member, to->name))
        return FIT_NONE;
    if (by_name)
        return FIT_SURE;
    return reads_by_name(member, &finder->members[input->model]) ? FIT_NONE : FIT_LIKELY;
}

/* Of several encoders, a decoder goes with one in its own folder, and then with the one whose name
 * ends as its own does: "encoder_int8.onnx" for "decoder_int8.onnx". */
static size_t kinship(const char *a, const char *b)
{
    size_t a_length = strlen(a), b_length = strlen(b), common = 0;
    bool together = strcmp(path_folder(a).text, path_folder(b).text) == 0;

    while (common < a_length && common < b_length &&
           a[a_length - 1 - common] == b[b_length - 1 - common])
        common++;
    return together ? PATH_MAX + common : common;
}

static bool is_closer(const Program *program, const Port *output, const Port *other,
                      const Port *input)
{
    const FileEntry *models = program->models->entries;

    return output->model != other->model &&
           kinship(models[output->model].path, models[input->model].path) >
               kinship(models[other->model].path, models[input->model].path);
}

static const Port *best_source(const Finder *finder, const Port *input, bool is_cache)
{
    const Program *program = finder->program;
    const Port *best = NULL;
    Fit best_fit = FIT_NONE;

    for (const Port *output = program->ports; output < program->ports + program->n_ports;
         output++) {
        if (output->model == input->model || !can_feed(&output->port, &input->port))
            continue;
        Fit fit = (is_cache ? fit_as_cache : fit_as_state)(finder, output, input);
        if (fit > best_fit ||
            (best && fit == best_fit && is_closer(program, output, best, input))) {
            best = output;
            best_fit = fit;
        }
    }
    return best;
}

static void link_input(const Finder *finder, const Port *input)
{
    Program *program = finder->program;
    const CachePort *cache = cache_of(finder, input);
    bool is_cache = cache->has_stem && finder->members[input->model].takes_cache;
    const Port *source = best_source(finder, input, is_cache);

    if (source)
        program->links[program->n_links++] = (Link){source, input, is_cache};
    if (cache->partner)
        program->links[program->n_links++] = (Link){cache->partner, input, true};
}

static bool find_links(const Finder *finder, const Progress *progress, Problem *problem)
{
    const Program *program = finder->program;

    read_ports(finder);
    for (size_t i = 0; i < program->models->count; i++) {
        pair_own_caches(finder, &finder->members[i], share_stem);
        pair_own_caches(finder, &finder->members[i], grows_from);
        if (!progress_report(progress, "load", 0, problem))
            return false;
    }
    for (const Port *port = program->ports; port < program->ports + program->n_ports; port++) {
        if (!port->port.is_output)
            link_input(finder, port);
        if (!progress_report(progress, "load", 0, problem))
            return false;
    }
    return true;
}

bool links_find(Program *program, const Progress *progress, Problem *problem)
{
    Finder finder = {program, calloc(program->n_ports + 1, sizeof(CachePort)),
                     calloc(program->models->count, sizeof(Member))};

    program->links = calloc(2 * program->n_ports + 1, sizeof(Link));
    bool ok = finder.caches && finder.members && program->links
                  ? find_links(&finder, progress, problem)
                  : FAIL_MEMORY(problem);
    free(finder.caches);
    free(finder.members);
    return ok;
}

static json_t *new_entry(const Program *program, const Link *link)
{
    const FileEntry *models = program->models->entries;

    return json_pack("{so so ss s[]}", "from", text_to_json(models[link->output->model].path), "to",
                     text_to_json(models[link->input->model].path), "kind",
                     link->is_cache ? "cache" : "state", "pairs");
}

json_t *links_to_json(const Program *program)
{
    json_auto_t *known = json_object(); /* the pairs of each entry, by its models and kind */
    json_t *entries = json_array();

    for (size_t i = 0; i < program->n_links; i++) {
        const Link *link = &program->links[i];
        Path key =
            path_format("%zu %zu %d", link->output->model, link->input->model, link->is_cache);
        if (!json_object_get(known, key.text)) {
            json_auto_t *entry = new_entry(program, link);
            json_array_append(entries, entry);
            json_object_set(known, key.text, json_object_get(entry, "pairs"));
        }
        json_array_append_new(json_object_get(known, key.text),
                              json_pack("{so so}", "output", text_to_json(link->output->port.name),
                                        "input", text_to_json(link->input->port.name)));
    }
    return entries;
}
