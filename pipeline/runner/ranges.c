#include "pipeline/runner/ranges.h"

#include "pipeline/calibrate/statistics.h"
#include "pipeline/runner/observer.h"
#include "pipeline/runner/reply.h"
#include "support/files.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Late layers have small planes, and channels that wake only for some things in a picture. A few
 * samples do not show how far those go. */
#define LEAST_EQUALIZED_PLANE 1024
#define LEAST_SHARE 0.05 /* of the widest channel's range, that any is taken to need */

typedef struct {
    const char *name, *addend;
    json_int_t group;
    bool is_input;
    Statistics statistics;
} Watched;

typedef struct {
    Watched *watched; /* by group */
    size_t count;
} Measuring;

static void *allocate(size_t count, size_t size)
{
    return observer_need(calloc(count + 1, size));
}

static int by_group(const void *left, const void *right)
{
    const Watched *a = left, *b = right;

    return (a->group > b->group) - (a->group < b->group);
}

static void watch(Measuring *measuring, json_t *values)
{
    const char *name;
    json_t *value;

    measuring->watched = allocate(json_object_size(values), sizeof(Watched));
    json_object_foreach (values, name, value)
        measuring->watched[measuring->count++] =
            (Watched){name, json_string_value(json_object_get(value, "addend")),
                      .group = json_integer_value(json_object_get(value, "group"))};
    qsort(measuring->watched, measuring->count, sizeof(Watched), by_group);
}

static bool read_image(const Observer *observer, const char *name, Array *image)
{
    return observer_read(observer, name, image) && image->rank > 2;
}

static void take_in(const Observer *observer, Watched *watched, const char *label)
{
    Statistics *statistics = &watched->statistics;
    Array image, addend;

    if (!read_image(observer, watched->name, &image))
        return;
    if (!statistics->channels) {
        statistics->n_channels = (size_t)image.dims[1];
        statistics->channels = allocate(statistics->n_channels, sizeof(Channel));
        watched->is_input = observer_is_input(observer, watched->name);
    }
    bool is_added = watched->addend && read_image(observer, watched->addend, &addend) &&
                    addend.count == image.count;
    if ((size_t)image.dims[1] == statistics->n_channels &&
        !statistics_add(statistics, image.data, is_added ? addend.data : NULL, image.count,
                        image.count / (size_t)image.dims[0] / statistics->n_channels))
        reply_last(OBSTACLE, "on the sample '%.200s' the original's '%.200s' is not finite", label,
                   watched->name);
}

static void take_in_all(void *context, const Observer *observer, const OnnxfuseFeed *feed)
{
    const Measuring *measuring = context;

    for (size_t i = 0; i < measuring->count; i++)
        take_in(observer, &measuring->watched[i], feed->label);
}

static json_t *numbers_to_json(const float *numbers, size_t count, int digits)
{
    enum { LONGEST = 16 };
    char *text = allocate(count, LONGEST), *end = text;

    for (size_t i = 0; i < count; i++)
        end += snprintf(end, LONGEST, "%s%.*g", i ? " " : "", digits, numbers[i]);
    json_t *string = json_string(text);
    free(text);
    return string;
}

static json_t *range_to_json(const Watched *watched, const float *factors)
{
    Range range = statistics_best_range(&watched->statistics, factors);

    return numbers_to_json((float[]){(float)range.low, (float)range.high}, 2, 6);
}

static json_t *means_to_json(const Statistics *statistics)
{
    float *means = allocate(statistics->n_channels, sizeof *means);

    for (size_t c = 0; c < statistics->n_channels; c++)
        means[c] = (float)(statistics->channels[c].sum / statistics->positions);
    json_t *string = numbers_to_json(means, statistics->n_channels, 3);
    free(means);
    return string;
}

static void tell_plain(const Measuring *measuring, const json_t *layers)
{
    json_t *ranges = json_object(), *means = json_object();

    for (const Watched *each = measuring->watched; each < measuring->watched + measuring->count;
         each++) {
        if (!each->statistics.channels)
            continue;
        json_object_set_new(ranges, each->name, range_to_json(each, NULL));
        for (size_t i = 0; i < json_array_size(layers); i++)
            if (strcmp(text_member(json_array_get(layers, i), "input"), each->name) == 0)
                json_object_set_new(means, text_member(json_array_get(layers, i), "result"),
                                    means_to_json(&each->statistics));
    }
    reply_with(json_pack("{so so}", "ranges", ranges, "means", means));
}

static bool can_equalize(const Watched *group, size_t count)
{
    for (const Watched *each = group; each < group + count; each++) {
        const Statistics *statistics = &each->statistics;
        if (each->is_input || !statistics->channels ||
            statistics->n_channels != group->statistics.n_channels ||
            statistics->positions < LEAST_EQUALIZED_PLANE * statistics->planes)
            return false;
    }
    return true;
}

static void add_squared_shares(float *sums, const Statistics *statistics)
{
    float widest = 0;

    for (size_t c = 0; c < statistics->n_channels; c++)
        widest = fmaxf(widest, channel_largest(&statistics->channels[c]));
    for (size_t c = 0; widest > 0 && c < statistics->n_channels; c++)
        sums[c] += powf(channel_largest(&statistics->channels[c]) / widest, 2);
}

/* What a narrow channel gains in steps, the weights that read it lose. So it goes half way: its
 * factor is the root of its share. */
static float *factors_of(const Watched *group, size_t count)
{
    size_t n_channels = group->statistics.n_channels;
    float *factors = allocate(n_channels, sizeof *factors), widest = 0;

    for (size_t i = 0; i < count; i++)
        add_squared_shares(factors, &group[i].statistics);
    for (size_t c = 0; c < n_channels; c++)
        widest = fmaxf(widest, factors[c]);
    for (size_t c = 0; c < n_channels; c++)
        factors[c] = widest > 0 ? (float)sqrt(fmax(sqrtf(factors[c] / widest), LEAST_SHARE)) : 1;
    return factors;
}

static void tell_equalized(const Measuring *measuring)
{
    json_t *ranges = json_object(), *all_factors = json_object();
    const Watched *end = measuring->watched + measuring->count;

    for (const Watched *group = measuring->watched, *next; group < end; group = next) {
        for (next = group; next < end && next->group == group->group;)
            next++;
        if (!can_equalize(group, (size_t)(next - group)))
            continue;
        float *factors = factors_of(group, (size_t)(next - group));
        for (const Watched *each = group; each < next; each++) {
            json_object_set_new(ranges, each->name, range_to_json(each, factors));
            json_object_set_new(all_factors, each->name,
                                numbers_to_json(factors, each->statistics.n_channels, 2));
        }
        free(factors);
    }
    reply_with(json_pack("{so so}", "equalized_ranges", ranges, "factors", all_factors));
}

/* The process's end frees the statistics. */
void ranges_run(const json_t *request, Runtime *runtime, const OnnxfuseJob *job)
{
    Measuring measuring = {0};

    watch(&measuring, json_object_get(request, "values"));
    observer_run(request, runtime, job, (Observation){take_in_all, &measuring, .narrow = false});
    tell_plain(&measuring, json_object_get(request, "layers"));
    tell_equalized(&measuring);
}
