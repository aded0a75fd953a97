#include "pipeline/runner/decoding.h"

#include "pipeline/runner/array.h"
#include "pipeline/runner/reply.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    const Decoding *decoding;
    Runtime *runtime;
    OrtSession *sessions[PART_COUNT];
    Values made[PART_COUNT]; /* the outputs of each part's last run */
} Decoder;

/* An input of one run, with memory of its own. */
typedef struct {
    OnnxfuseTensor tensor;
    int64_t dims[MAX_ARRAY_RANK];
    void *data;
} Input;

static void require(const Decoder *decoder, bool ok)
{
    if (!ok)
        reply_last(OBSTACLE, "the models do not run in a decoding loop: %s",
                   decoder->runtime->error);
}

static void *zeroed(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);

    if (!memory)
        reply_last(OBSTACLE, "out of memory");
    return memory;
}

static void run_part(Decoder *decoder, Part part, const OnnxfuseFeed *feed)
{
    Values inputs = {0};

    require(
        decoder,
        runtime_take_feed(decoder->runtime, feed, decoder->decoding->narrow, &inputs) &&
            runtime_run(decoder->runtime, decoder->sessions[part], &inputs, &decoder->made[part]));
    values_free(decoder->runtime, &inputs);
}

static Array output_of(const Decoder *decoder, Part part, const char *name)
{
    const Values *made = &decoder->made[part];
    size_t index = values_find(made, name);
    Array array;

    if (index == made->count || !array_read(decoder->runtime, made->values[index], &array) ||
        !array_element_size(&array) || !array.rank || !array.dims[0])
        reply_last(OBSTACLE, "the output '%.200s' is missing, or has no rows of numbers", name);
    return array;
}

static void allocate(Input *input, int32_t type, size_t rank, const int64_t *dims)
{
    size_t count = 1;

    for (size_t axis = 0; axis < rank; axis++)
        count *= (size_t)(input->dims[axis] = dims[axis]);
    input->data = zeroed(count, sizeof(int64_t));
    input->tensor = (OnnxfuseTensor){
        input->tensor.name, type,        rank,
        input->dims,        input->data, .bytes = count * onnxfuse_number_size(type)};
}

/* `picked` is NULL for the first row each time. */
static void copy_rows(Input *input, Array array, const size_t *picked, size_t count)
{
    size_t rows = (size_t)array.dims[0], size = array.count / rows * array_element_size(&array);

    array.dims[0] = (int64_t)count;
    allocate(input, array.type, array.rank, array.dims);
    for (size_t i = 0; size && i < count; i++)
        memcpy((char *)input->data + i * size,
               (const char *)array.data + (picked ? picked[i] % rows : 0) * size, size);
}

static void set_number(const Input *input, size_t index, int64_t number)
{
    if (input->tensor.type == TYPE_INT64)
        ((int64_t *)input->data)[index] = number;
    else if (input->tensor.type == TYPE_INT32)
        ((int32_t *)input->data)[index] = (int32_t)number;
    else if (input->tensor.type == TYPE_FLOAT)
        ((float *)input->data)[index] = (float)number;
    else if (input->tensor.type == TYPE_BOOL)
        ((bool *)input->data)[index] = number;
    else
        reply_last(OBSTACLE, "the type of the input '%.200s' is not fed", input->tensor.name);
}

static void fill_by_token(Input *input, const Wire *wire, const Rows *rows)
{
    size_t from = wire->role == WIRE_MASK ? 0 : rows->cached, end = rows->sequences[0].length;
    size_t count = wire->role == WIRE_SLOTS ? 1 : rows->count, index = 0;
    const int64_t dims[] = {(int64_t)count, (int64_t)(end - from)};

    allocate(input, wire->type, (size_t)wire->rank, wire->role == WIRE_SLOTS ? dims + 1 : dims);
    for (size_t row = 0; row < count; row++)
        for (size_t i = from; i < end; i++)
            set_number(input, index++,
                       wire->role == WIRE_TOKENS ? rows->sequences[row].tokens[i]
                       : wire->role == WIRE_MASK ? 1
                                                 : (int64_t)i);
}

static void fill_source_mask(const Decoder *decoder, Input *input, const Wire *wire, size_t rows)
{
    const OnnxfuseFeed *source = decoder->decoding->source;

    for (size_t i = 0; i < source->n_inputs; i++) {
        const OnnxfuseTensor *mask = source->inputs[i];
        if (strcmp(mask->name, decoder->decoding->generator->source_mask) != 0)
            continue;
        size_t size = onnxfuse_number_size(mask->type), length = mask->bytes / size;
        allocate(input, wire->type, 2, (const int64_t[]){(int64_t)rows, (int64_t)length});
        for (size_t k = 0; k < rows * length; k++) {
            double number;
            onnxfuse_widen(mask->type, (const char *)mask->data + k % length * size, 1, &number);
            set_number(input, k, number != 0);
        }
    }
}

static void fill_cache(const Decoder *decoder, Input *input, const Wire *wire, const Rows *rows)
{
    static const size_t same_rows[MAX_REFERENCE_BEAMS] = {0, 1, 2, 3};
    int64_t dims[MAX_CACHE_RANK];

    if (!rows->cached) {
        memcpy(dims, wire->empty, sizeof dims);
        dims[0] = (int64_t)rows->count;
        allocate(input, wire->type, (size_t)wire->rank, dims);
    } else if (wire->role == WIRE_FIXED_CACHE) {
        Array cache = output_of(decoder, PART_FIRST, wire->source);
        copy_rows(input, cache, same_rows, cache.dims[0] == 1 ? 1 : rows->count);
    } else {
        bool is_second = !decoder->made[PART_LATER].values[0];
        copy_rows(input,
                  is_second ? output_of(decoder, PART_FIRST, wire->source)
                            : output_of(decoder, PART_LATER, wire->next),
                  rows->parents, rows->count);
    }
}

static void fill(const Decoder *decoder, Input *input, const Wire *wire, const Rows *rows)
{
    input->tensor.name = wire->name;
    switch (wire->role) {
    case WIRE_STATES:
        copy_rows(input, output_of(decoder, PART_ENCODER, wire->source), NULL, rows->count);
        break;
    case WIRE_SOURCE_MASK: fill_source_mask(decoder, input, wire, rows->count); break;
    case WIRE_CACHE:
    case WIRE_FIXED_CACHE: fill_cache(decoder, input, wire, rows); break;
    case WIRE_SWITCH:
        allocate(input, wire->type, wire->rank > 0, &(int64_t){1});
        set_number(input, 0, rows->cached > 0);
        break;
    default: fill_by_token(input, wire, rows);
    }
}

static void read_logits(const Decoder *decoder, Array array, size_t rows, double *logits)
{
    size_t vocabulary = (size_t)decoder->decoding->generator->vocabulary;

    if (array.count / rows < vocabulary)
        reply_last(OBSTACLE, "the decoder gives too few logits");
    for (size_t row = 0; row < rows; row++)
        array_widen(&array, (row + 1) * (array.count / rows) - vocabulary, vocabulary,
                    logits + row * vocabulary);
}

static void take_step(void *context, const Rows *rows, double *logits)
{
    Decoder *decoder = context;
    const Generator *generator = decoder->decoding->generator;
    const StepWiring *step = rows->cached ? &generator->later : &generator->first;
    Part part = rows->cached ? PART_LATER : PART_FIRST;
    Input *inputs = zeroed(step->n_wires, sizeof *inputs);
    const OnnxfuseTensor **tensors = zeroed(step->n_wires, sizeof *tensors);

    for (size_t i = 0; i < step->n_wires; i++) {
        fill(decoder, &inputs[i], &step->wires[i], rows);
        tensors[i] = &inputs[i].tensor;
    }
    run_part(decoder, part, &(OnnxfuseFeed){.inputs = tensors, .n_inputs = step->n_wires});
    read_logits(decoder, output_of(decoder, part, step->logits), rows->count, logits);
    for (size_t i = 0; i < step->n_wires; i++)
        free(inputs[i].data);
    free(inputs);
    free(tensors);
}

static void load_parts(Decoder *decoder)
{
    const char *const *paths = decoder->decoding->paths;

    for (Part part = 0; part < PART_COUNT; part++)
        if (paths[part])
            require(decoder,
                    (decoder->sessions[part] = runtime_load(decoder->runtime, paths[part])));
    if (!paths[PART_FIRST])
        decoder->sessions[PART_FIRST] = decoder->sessions[PART_LATER];
    for (Part part = 0; part < PART_COUNT; part++)
        if (decoder->sessions[part])
            require(decoder, runtime_name_outputs(decoder->runtime, decoder->sessions[part],
                                                  &decoder->made[part]));
}

void decoding_run(const Decoding *decoding, const SearchCase *cases, size_t n_cases, Found *found)
{
    Decoder decoder = {decoding, .runtime = decoding->runtime};
    double *scores =
        zeroed((size_t)decoding->generator->vocabulary, MAX_REFERENCE_BEAMS * sizeof *scores);

    load_parts(&decoder);
    if (decoding->paths[PART_ENCODER])
        run_part(&decoder, PART_ENCODER, decoding->source);
    for (size_t i = 0; i < n_cases; i++) {
        values_release(decoder.runtime, &decoder.made[PART_LATER]);
        found[i] = reference_search(decoding->generator, &cases[i], take_step, &decoder, scores);
    }
    for (Part part = 0; part < PART_COUNT; part++) {
        values_free(decoder.runtime, &decoder.made[part]);
        if (decoding->paths[part])
            decoder.runtime->api.ReleaseSession(decoder.sessions[part]);
    }
    free(scores);
}
