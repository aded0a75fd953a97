/* A user's arrays against a model's inputs: which goes where, and in what type. */
#include "api/sample.h"

#include <math.h>

#include "base/map.h"
#include "base/text.h"
#include "io/io.h"
#include "probe/steps.h"
#include "request/options.h"

enum { MOST_NAMES = 6, MOST_AXES = 32 }; /* in a message */

typedef struct {
    const Value *value;
    size_t index;
    DType type;               /* DT_UNKNOWN for what is no tensor */
    const Onnx__Shape *shape; /* NULL where the runtime takes any */
    bool is_required;
} Input;

struct OnnxfuseSignature {
    const OnnxfuseJob *request;
    VEC(const Input *) inputs, required;
    Map by_name;
};

typedef struct {
    OnnxfuseVisitSignature visit;
    void *context;
} SignatureRequest;

typedef struct {
    const OnnxfuseSignature *signature;
    const OnnxfuseSample *sample;
    OnnxfuseTryFeed try_feed; /* NULL to rate it only */
    void *context;

    Job *job;
    const OnnxfuseArray **given; /* for each input */
    bool is_loose;
    uint64_t converted_bytes;
    OnnxfuseFit fit; /* as far as it got */
} Fitting;

static Input describe_input(const Value *value, size_t index)
{
    const Onnx__Type *type = value->declared->type;
    const Onnx__TensorType *tensor = type ? type->tensor_type : NULL;
    return (Input){value, index, tensor ? tensor->elem_type : DT_UNKNOWN,
                   tensor && tensor->shape && tensor->shape->n_dim ? tensor->shape : NULL,
                   !value->initializer && !(type && type->has_optional_type)};
}

static void read_signature(Job *job, void *context)
{
    const SignatureRequest *request = context;
    Model *model = model_load(job, job->request.input);
    OnnxfuseSignature signature = {.request = &job->request};
    model_import(model);
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        Input *input = NEW(job, Input);
        *input = describe_input(model->graph->inputs.at[i], i);
        *map_text_slot(job, &signature.by_name, input->value->name) = input;
        PUSH(job, &signature.inputs, input);
        if (input->is_required)
            PUSH(job, &signature.required, input);
    }
    request->visit(request->context, &signature);
}

OnnxfuseStatus onnxfuse_read_signature(const OnnxfuseJob *job, OnnxfuseVisitSignature visit,
                                       void *context, OnnxfuseError *error)
{
    return job_run(job, error, read_signature, &(SignatureRequest){visit, context});
}

#define MISMATCH(fitting, ...) job_fail((fitting)->job, ONNXFUSE_INVALID_OPTION, __VA_ARGS__)

static const char *title_of(const Fitting *fitting, const OnnxfuseArray *array)
{
    return array->file ? array->file
                       : job_format(fitting->job, "the array '%.100s'", array->tensor.name);
}

static const char *input_names(const Fitting *fitting)
{
    const OnnxfuseSignature *signature = fitting->signature;
    const char *names = signature->inputs.count ? "" : "none";
    for (size_t i = 0; i < MIN(signature->inputs.count, MOST_NAMES); i++)
        names = job_format(fitting->job, "%s%s'%.80s'", names, i ? ", " : "",
                           signature->inputs.at[i]->value->name);
    return job_format(fitting->job, "%s%s", names,
                      signature->inputs.count > MOST_NAMES ? " and more" : "");
}

static const Input *input_named(const Fitting *fitting, const OnnxfuseArray *array)
{
    return map_text_get(&fitting->signature->by_name, array->tensor.name);
}

static const Input *input_for(Fitting *fitting, const OnnxfuseArray *array)
{
    const OnnxfuseSignature *signature = fitting->signature;
    const Input *named = input_named(fitting, array);
    fitting->is_loose |= !named;
    if (named || !array->has_position || array->position >= signature->required.count)
        return named;
    return signature->required.at[array->position];
}

static const Input *first_missing(const Fitting *fitting)
{
    const OnnxfuseSignature *signature = fitting->signature;
    for (size_t i = 0; i < signature->required.count; i++) {
        if (!fitting->given[signature->required.at[i]->index])
            return signature->required.at[i];
    }
    return NULL;
}

/* Gives an array that no input takes, if there is one: of those, one with a position first. */
static const OnnxfuseArray *match_names(Fitting *fitting)
{
    const OnnxfuseArray *arrays = fitting->sample->arrays, *spare = NULL;
    size_t count = fitting->sample->count;
    for (size_t i = 0; i < count; i++)
        fitting->fit = input_named(fitting, &arrays[i]) ? ONNXFUSE_FIT_SOME : fitting->fit;
    for (size_t i = 0; i < count; i++) {
        const OnnxfuseArray *array = &arrays[i];
        const Input *input = input_for(fitting, array);
        if (input && fitting->given[input->index])
            MISMATCH(fitting, "it gives the input '%.200s' twice", input->value->name);
        if (input)
            fitting->given[input->index] = array;
        else if (!spare || array->has_position)
            spare = array;
    }
    return spare;
}

/* A tokenizer may give more than the model takes. But where an input goes without, a spare array
 * may be that input's, misspelled. */
static void need_all_inputs(const Fitting *fitting, const OnnxfuseArray *spare)
{
    const OnnxfuseSignature *signature = fitting->signature;
    size_t matched = 0;
    for (size_t i = 0; i < signature->inputs.count; i++)
        matched += fitting->given[i] != NULL;
    if (spare && (spare->has_position || matched < signature->inputs.count))
        MISMATCH(fitting, "the model has no input for %s; it takes %s", title_of(fitting, spare),
                 input_names(fitting));
    const Input *missing = first_missing(fitting);
    if (missing)
        MISMATCH(fitting, "it has no array for the input '%.200s'", missing->value->name);
}

/* Negative for a free one. */
static int64_t size_of(const Fitting *fitting, const Onnx__Dimension *dim)
{
    const OnnxfuseOptions *options = fitting->signature->request->options;
    for (const Pin *pin = options ? options->pins : NULL; pin; pin = pin->next) {
        if (text_equal(dim->dim_param, pin->name))
            return pin->size;
    }
    return dim->has_dim_value && !*text_or_empty(dim->dim_param) ? dim->dim_value : -1;
}

static bool has_shape(const Fitting *fitting, const OnnxfuseTensor *tensor,
                      const Onnx__Shape *shape)
{
    if (tensor->rank != shape->n_dim)
        return false;
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        int64_t size = size_of(fitting, shape->dim[axis]);
        if (size >= 0 && size != tensor->dims[axis])
            return false;
    }
    return true;
}

/* Such as "3", "batch" or, under `dim`, "batch=1". */
static const char *dimension_text(const Fitting *fitting, const Onnx__Dimension *dim)
{
    const char *name = text_or_empty(dim->dim_param);
    long long size = size_of(fitting, dim);
    return size < 0 ? job_format(fitting->job, "%.40s", *name ? name : "?")
                    : job_format(fitting->job, "%.40s%s%lld", name, *name ? "=" : "", size);
}

static _Noreturn void fail_shape(const Fitting *fitting, const Input *input,
                                 const OnnxfuseArray *array)
{
    const char *wanted = "", *found = "";
    for (size_t axis = 0; axis < MIN(input->shape->n_dim, MOST_AXES); axis++)
        wanted = job_format(fitting->job, "%s%s%s", wanted, axis ? ", " : "",
                            dimension_text(fitting, input->shape->dim[axis]));
    for (size_t axis = 0; axis < array->tensor.rank; axis++)
        found = job_format(fitting->job, "%s%s%lld", found, axis ? ", " : "",
                           (long long)array->tensor.dims[axis]);
    MISMATCH(fitting, "the input '%.200s' has the shape [%s], but %s has [%s]", input->value->name,
             wanted, title_of(fitting, array), found);
}

static const char *types_text(const Fitting *fitting, const Input *input,
                              const OnnxfuseArray *array)
{
    return job_format(fitting->job, "the input '%.200s' is %s, but %s is %s", input->value->name,
                      dtype_name(input->type), title_of(fitting, array),
                      dtype_name(array->tensor.type));
}

static bool needs_conversion(const Input *input, const OnnxfuseArray *array)
{
    return input->type && input->type != array->tensor.type;
}

static void check_array(const Fitting *fitting, const Input *input, const OnnxfuseArray *array)
{
    if (array->fault)
        MISMATCH(fitting, "%s %s", title_of(fitting, array), array->fault);
    if (input->shape && !has_shape(fitting, &array->tensor, input->shape))
        fail_shape(fitting, input, array);
    if (needs_conversion(input, array) &&
        !(dtype_is_numeric(input->type) && dtype_is_numeric(array->tensor.type)))
        MISMATCH(fitting, "%s", types_text(fitting, input, array));
}

/* A float may be rounded to another, short of overflow. Any other number must stay what it is. */
static bool keeps_meaning(DType from, DType to, Number value)
{
    if (to == DT_BOOL)
        return value == 0 || value == 1;
    if (dtype_is_integer(to))
        return dtype_holds(to, value);
    Number rounded = number_round(to, value);
    return dtype_is_float(from) ? !isinf(rounded) || isinf(value) : rounded == value;
}

static void convert(Fitting *fitting, const Input *input, const OnnxfuseArray *array,
                    OnnxfuseTensor *tensor)
{
    DType from = tensor->type, to = input->type;
    size_t count = tensor->bytes / dtype_size(from);
    fitting->converted_bytes += count * dtype_size(to);
    if (fitting->converted_bytes > ONNXFUSE_MAX_SAMPLE_BYTES)
        MISMATCH(fitting, "%s, and converted, the set would be over 1 GiB",
                 types_text(fitting, input, array));
    void *converted = job_alloc(fitting->job, count, dtype_size(to));
    for (size_t i = 0; i < count; i++) {
        Number value = number_load(from, tensor->data, i);
        if (!keeps_meaning(from, to, value))
            MISMATCH(fitting, "%s and holds %.*Lg", types_text(fitting, input, array),
                     dtype_is_float(from) ? 9 : 20, value);
        number_store(to, converted, i, value);
    }
    tensor->type = to;
    tensor->data = converted;
    tensor->bytes = count * dtype_size(to);
}

static bool take_implied(void *context, const OnnxfuseFeed *feed)
{
    Fitting *fitting = context;
    for (size_t i = 0; i < feed->n_inputs; i++) {
        const Input *input = map_text_get(&fitting->signature->by_name, feed->inputs[i]->name);
        if (input && input->is_required && !fitting->given[input->index])
            fitting->given[input->index] =
                CLONE(fitting->job, &(OnnxfuseArray){.tensor = *feed->inputs[i]});
    }
    return true;
}

/* A mask and positions are made in its shape, and an empty array can have any other sizes. */
static bool may_be_prompt(const OnnxfuseArray *array)
{
    uint64_t elements = 1;
    for (size_t axis = 0; axis < array->tensor.rank; axis++) {
        uint64_t size = (uint64_t)MAX(array->tensor.dims[axis], 1);
        if (size > ONNXFUSE_MAX_SAMPLE_BYTES / sizeof(int64_t) / elements)
            return false;
        elements *= size;
    }
    return true;
}

/* A tokenizer gives no KV cache and no positions, but for a prompt there is only one choice. */
static void complete_prompt(Fitting *fitting, bool has_spare)
{
    const OnnxfuseSignature *signature = fitting->signature;
    OnnxfuseTensor *given = NEW_ARRAY(fitting->job, OnnxfuseTensor, signature->inputs.count);
    size_t count = 0;
    for (size_t i = 0; i < signature->inputs.count; i++) {
        const OnnxfuseArray *array = fitting->given[i];
        if (!array)
            continue;
        check_array(fitting, signature->inputs.at[i], array);
        if (!may_be_prompt(array))
            return;
        given[count] = array->tensor;
        given[count++].name = signature->inputs.at[i]->value->name;
    }
    if (count)
        offer_step(fitting->job,
                   &(StepRequest){given, count, .is_prompt = true, .needs_mask = has_spare},
                   take_implied, fitting);
}

static void offer_feed(Fitting *fitting)
{
    const OnnxfuseSignature *signature = fitting->signature;
    VEC(const OnnxfuseTensor *) tensors = {0};
    for (size_t i = 0; i < signature->inputs.count; i++) {
        const Input *input = signature->inputs.at[i];
        const OnnxfuseArray *array = fitting->given[i];
        if (!array)
            continue;
        OnnxfuseTensor *tensor = CLONE(fitting->job, &array->tensor);
        tensor->name = input->value->name;
        tensor->stays_wide = !input->is_required || value_is_output(input->value);
        if (needs_conversion(input, array))
            convert(fitting, input, array, tensor);
        PUSH(fitting->job, &tensors, tensor);
    }
    fitting->try_feed(fitting->context, &(OnnxfuseFeed){.label = fitting->sample->label,
                                                        .inputs = tensors.at,
                                                        .n_inputs = tensors.count,
                                                        .typical = true});
}

static void fit_sample(Job *job, void *context)
{
    Fitting *fitting = context;
    const OnnxfuseSignature *signature = fitting->signature;
    fitting->job = job;
    fitting->given = NEW_ARRAY(job, const OnnxfuseArray *, signature->inputs.count);
    const OnnxfuseArray *spare = match_names(fitting);
    if (fitting->try_feed && first_missing(fitting))
        complete_prompt(fitting, spare != NULL);
    need_all_inputs(fitting, spare);
    fitting->fit = ONNXFUSE_FIT_NAMES;
    for (size_t i = 0; i < signature->inputs.count; i++) {
        if (fitting->given[i])
            check_array(fitting, signature->inputs.at[i], fitting->given[i]);
    }
    fitting->fit = fitting->is_loose ? ONNXFUSE_FIT_LOOSE : ONNXFUSE_FIT_EXACT;
    if (fitting->try_feed)
        offer_feed(fitting);
}

OnnxfuseFit onnxfuse_rate_sample(const OnnxfuseSignature *signature, const OnnxfuseSample *sample)
{
    Fitting fitting = {.signature = signature, .sample = sample};
    job_run(signature->request, &(OnnxfuseError){0}, fit_sample, &fitting);
    return fitting.fit;
}

OnnxfuseStatus onnxfuse_feed_sample(const OnnxfuseSignature *signature,
                                    const OnnxfuseSample *sample, OnnxfuseTryFeed try_feed,
                                    void *context, OnnxfuseError *error)
{
    return job_run(signature->request, error, fit_sample,
                   &(Fitting){signature, sample, try_feed, .context = context});
}

static uint64_t digest_tensor(uint64_t digest, const OnnxfuseTensor *tensor)
{
    const char *const *strings = tensor->data;
    digest = hash_bytes(digest, tensor->name, strlen(tensor->name));
    digest = hash_bytes(digest, tensor->dims, tensor->rank * sizeof *tensor->dims);
    if (tensor->type != DT_STRING)
        return hash_bytes(digest, tensor->data, tensor->bytes);
    for (size_t i = 0; i < tensor->bytes / sizeof *strings; i++)
        digest = hash_bytes(digest, strings[i], strlen(strings[i]));
    return digest;
}

uint64_t onnxfuse_feed_digest(const OnnxfuseFeed *feed)
{
    uint64_t digest = 0;
    for (size_t i = 0; i < feed->n_inputs; i++)
        digest = digest_tensor(digest, feed->inputs[i]);
    return digest;
}
