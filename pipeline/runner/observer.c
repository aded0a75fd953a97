#include "pipeline/runner/observer.h"

#include "pipeline/runner/comparison.h"
#include "pipeline/runner/reply.h"
#include "pipeline/samples/read.h"

#include <string.h>

#define MOST_SETTINGS 16 /* in an input that holds sizes or scales, and no data */

struct Observer {
    Runtime *runtime;
    OrtSession *session;
    Observation observation;
    Values inputs, outputs;
    size_t ran;
    json_t *refused, *blank; /* causes, by label */
};

void *observer_need(void *memory)
{
    if (!memory)
        reply_last(OBSTACLE, "the machine is out of memory");
    return memory;
}

bool observer_is_input(const Observer *observer, const char *name)
{
    return values_find(&observer->inputs, name) < observer->inputs.count;
}

bool observer_read(const Observer *observer, const char *name, Array *array)
{
    const Values *outputs = &observer->outputs, *inputs = &observer->inputs;
    size_t inner = values_find(outputs, PATH(ONNXFUSE_INNER_PREFIX "%s", name));
    size_t input = values_find(inputs, name);
    OrtValue *value = inner < outputs->count  ? outputs->values[inner]
                      : input < inputs->count ? inputs->values[input]
                                              : NULL;

    return array_read(observer->runtime, value, array) && array->type == TYPE_FLOAT &&
           array->count > 0;
}

static void refuse_feed(void *context, const char *label, const char *cause)
{
    const Observer *observer = context;

    json_object_set_new(observer->refused, label, text_to_json(cause));
}

static bool has_one_value(const Array *array)
{
    size_t size = array_element_size(array);

    return size &&
           memcmp(array->data, (const char *)array->data + size, (array->count - 1) * size) == 0;
}

/* Whether all of its data is as np.zeros or np.ones would make it. */
static bool is_blank(const Observer *observer)
{
    size_t with_data = 0, blank = 0;

    for (size_t i = 0; i < observer->inputs.count; i++) {
        Array input;
        if (array_read(observer->runtime, observer->inputs.values[i], &input) &&
            input.count > MOST_SETTINGS) {
            with_data++;
            blank += has_one_value(&input);
        }
    }
    return with_data && blank == with_data;
}

static bool try_feed(void *context, const OnnxfuseFeed *feed)
{
    Observer *observer = context;
    Runtime *runtime = observer->runtime;

    reply_step(STEP_RUN_ORIGINAL);
    bool ran = runtime_take_feed(runtime, feed, observer->observation.narrow, &observer->inputs) &&
               runtime_run(runtime, observer->session, &observer->inputs, &observer->outputs);
    if (!ran)
        refuse_feed(observer, feed->label, runtime->error);
    else if (is_blank(observer))
        json_object_set_new(observer->blank, feed->label,
                            json_string("it is one number throughout, and so are the others that "
                                        "would be measured; give real inputs"));
    if (ran)
        observer->observation.take_in(observer->observation.context, observer, feed);
    values_release(runtime, &observer->outputs);
    values_free(runtime, &observer->inputs);
    observer->ran += ran;
    return ran;
}

void observer_run(const json_t *request, Runtime *runtime, const OnnxfuseJob *job,
                  Observation observation)
{
    Observer observer = {
        runtime, comparison_load(runtime, json_object_get(request, "models"), ORIGINAL, false),
        observation, .refused = json_object(), .blank = json_object()};

    if (!runtime_name_outputs(runtime, observer.session, &observer.outputs))
        reply_last(OBSTACLE, "the original's outputs cannot be read: %s", runtime->error);
    samples_read(job, json_object_get(request, "given"),
                 (SampleReader){try_feed, refuse_feed, .context = &observer});
    /* A dark frame among real ones does no harm. */
    if (json_object_size(observer.blank) == observer.ran)
        json_object_update(observer.refused, observer.blank);
    json_decref(observer.blank);
    reply_with(json_pack("{sI so}", "given_ran", (json_int_t)observer.ran, "refused_inputs",
                         observer.refused));
}
