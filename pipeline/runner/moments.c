#include "pipeline/runner/moments.h"

#include "pipeline/calibrate/sketch.h"
#include "pipeline/options.h"
#include "pipeline/runner/observer.h"
#include "pipeline/runner/reading.h"
#include "pipeline/runner/reply.h"
#include "request/calibration.h"

#include <stdlib.h>

/* In the plan of one model. A larger model gets fewer directions. */
enum { MOST_DIGITS = 3 << 20 };

typedef struct {
    const char *name;
    const json_t *inputs;
    size_t channels;
    Sketch *sketch;
} Watched;

typedef struct {
    Watched *at;
    size_t count, all_channels;
    Cut padding;
} Watchlist;

static Watchlist watch(json_t *matrices)
{
    Watchlist list = {.at = observer_need(calloc(json_object_size(matrices) + 1, sizeof(Watched)))};
    const char *name;
    json_t *matrix;

    json_object_foreach (matrices, name, matrix) {
        size_t channels = (size_t)json_integer_value(json_object_get(matrix, "channels"));
        list.at[list.count++] = (Watched){name, json_object_get(matrix, "inputs"), channels,
                                          observer_need(sketch_new(channels))};
        list.all_channels += channels;
    }
    return list;
}

static void note_padding(void *context, const OnnxfuseTokenAxis *axis)
{
    ((Watchlist *)context)->padding = cut_of(axis, "unpadded");
}

/* Padding can be most of a batch, and a sketch passes over rows of zeros. */
static bool add_tokens(const Watchlist *list, Sketch *sketch, const OnnxfuseFeed *feed,
                       const Array *x)
{
    float *unpadded = cut_padded_rows(&list->padding, feed, x);
    bool is_finite =
        sketch_add(sketch, unpadded ? unpadded : x->data, x->count / (size_t)x->dims[x->rank - 1]);

    free(unpadded);
    return is_finite;
}

static void take_in(void *context, const Observer *observer, const OnnxfuseFeed *feed)
{
    const Watchlist *list = context;

    for (const Watched *each = list->at; each < list->at + list->count; each++) {
        for (size_t i = 0; i < json_array_size(each->inputs); i++) {
            Array x;
            if (observer_read(observer, json_string_value(json_array_get(each->inputs, i)), &x) &&
                x.rank && (size_t)x.dims[x.rank - 1] == each->channels &&
                !add_tokens(list, each->sketch, feed, &x))
                reply_last(OBSTACLE, "on the sample '%.200s' the input of '%.200s' is not finite",
                           feed->label, each->name);
        }
    }
}

static size_t count_directions(const Watchlist *list)
{
    size_t count = MOST_DIRECTIONS;

    while (count && (1 + count) * list->all_channels > MOST_DIGITS)
        count--;
    return count;
}

void moments_run(const json_t *request, Runtime *runtime, const OnnxfuseJob *job)
{
    Watchlist list = watch(json_object_get(request, "matrices"));
    json_t *moments = json_object(), *surges = json_object();
    OnnxfuseError error;

    if (onnxfuse_find_padding(job, note_padding, &list, &error))
        reply_last(OBSTACLE, "%s", error.detail);
    observer_run(request, runtime, job,
                 (Observation){take_in, &list, option_is(job->options, "input_type", "int32")});
    for (const Watched *each = list.at; each < list.at + list.count; each++) {
        if (!sketch_is_empty(each->sketch)) {
            char *numbers = observer_need(sketch_spell(each->sketch, count_directions(&list)));
            json_object_set_new(moments, each->name, json_string(numbers));
            json_object_set_new(surges, each->name, json_sprintf("%c", sketch_surge(each->sketch)));
            free(numbers);
        }
        free(each->sketch);
    }
    free(list.at);
    free(list.padding.mask);
    reply_with(json_pack("{so so}", "moments", moments, "surges", surges));
}
