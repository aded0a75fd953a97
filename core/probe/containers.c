/* An optional, a sequence or a map is studied as one of the tensors in it: the input is declared as
 * that tensor, and stands in for whatever is taken out of it. */
#include <math.h>

#include "base/text.h"
#include "probe/feeds.h"

enum { MOST_ITEMS = 64, MOST_WORDS = 256, LONGEST_WORD = 0x7F, MOST_WORD_DISTANCE = 4 };
enum { ATTRIBUTE_STRINGS = 9 }; /* a field that the schema leaves unknown */

static void *take_memory(void *job, size_t size)
{
    return job_alloc(job, size, 1);
}

static void keep_memory(void *job, void *memory)
{
    (void)job;
    (void)memory;
}

static void *unpack(Job *job, const ProtobufCMessageDescriptor *type, ProtobufCBinaryData bytes)
{
    return protobuf_c_message_unpack(type, &(ProtobufCAllocator){take_memory, keep_memory, job},
                                     bytes.len, bytes.data);
}

static Onnx__Type *type_inside(Job *job, ProtobufCBinaryData bytes)
{
    const Onnx__ContainerType *container = unpack(job, &onnx__container_type__descriptor, bytes);
    return container ? container->elem_type : NULL;
}

static void declare_as_tensor(Job *job, FeedInput *feed_input)
{
    Value *input = feed_input->value;
    Onnx__Type *type = input->declared->type;
    feed_input->is_optional = type && type->has_optional_type;
    if (feed_input->is_optional)
        type = type_inside(job, type->optional_type);
    if (type && type->has_sequence_type) {
        feed_input->kind = ONNXFUSE_SEQUENCE;
        type = type_inside(job, type->sequence_type);
    } else if (type && type->has_map_type) {
        const Onnx__MapType *map = unpack(job, &onnx__map_type__descriptor, type->map_type);
        feed_input->kind = ONNXFUSE_MAP;
        feed_input->key_type = map ? map->key_type : DT_UNKNOWN;
        type = map ? map->value_type : NULL;
    }
    input->declared = CLONE(job, input->declared);
    input->declared->type = type;
}

static bool takes_out(const Node *node)
{
    return node->op == OP_Unknown && output_of(node, 0) &&
           (text_equal(node_type(node), "OptionalGetElement") ||
            text_equal(node_type(node), "SequenceAt"));
}

/* The reader's own readers join the input's, and so are met on a later pass. */
static void bypass_readers(FeedInput *feed_input)
{
    Value *input = feed_input->value;
    for (const Use *use = input->uses; use;) {
        const Node *user = use->user;
        job_tick(input->graph->model->job);
        if (use != user->inputs || !takes_out(user) || !user->outputs[0]->uses) {
            use = use->next;
            continue;
        }
        const Tensor *place = input_of(user, 1) ? input_of(user, 1)->tensor : NULL;
        if (place && place->count == 1 && dtype_is_integer(place->type))
            feed_input->items = MAX(feed_input->items,
                                    (int64_t)MIN(fabsl(tensor_number(place, 0)) + 1, MOST_ITEMS));
        value_replace(user->outputs[0], input);
        use = input->uses;
    }
}

FeedInputs feed_inputs_unwrap(Model *model)
{
    FeedInputs feed_inputs = {0};
    for (size_t i = 0; i < model->graph->inputs.count; i++) {
        FeedInput feed_input = {.value = model->graph->inputs.at[i], .items = 1};
        const Onnx__Tensor *fallback = feed_input.value->initializer;
        if (fallback && !fallback->has_handle)
            continue;
        feed_input.fallback = fallback ? model->tensors.all.at[fallback->handle] : NULL;
        declare_as_tensor(model->job, &feed_input);
        if (feed_input.is_optional || feed_input.kind == ONNXFUSE_SEQUENCE)
            bypass_readers(&feed_input);
        PUSH(model->job, &feed_inputs, feed_input);
    }
    return feed_inputs;
}

/* A field holds one string after its length, or a run of them with the tag before each further
 * one. Only words with a length of one byte are taken. */
static void list_strings(Job *job, FeedInput *feed_input, const ProtobufCMessageUnknownField *field)
{
    for (size_t at = 0; at < field->len && feed_input->words.count < MOST_WORDS;) {
        size_t length = field->data[at];
        if (length > LONGEST_WORD || length >= field->len - at)
            return;
        PUSH(job, &feed_input->words,
             job_format(job, "%.*s", (int)length, (const char *)field->data + at + 1));
        at += length + 2;
    }
}

static void list_attribute(Job *job, FeedInput *feed_input, const Onnx__Attribute *attribute)
{
    for (size_t i = 0; i < MIN(attribute->n_ints, MOST_WORDS); i++)
        feed_input_add_landmark(feed_input, (Number)attribute->ints[i]);
    for (unsigned i = 0; i < attribute->base.n_unknown_fields; i++) {
        if (attribute->base.unknown_fields[i].tag == ATTRIBUTE_STRINGS)
            list_strings(job, feed_input, &attribute->base.unknown_fields[i]);
    }
}

static void list_constant(Job *job, FeedInput *feed_input, const Value *value)
{
    const Node *maker = value ? value->producer : NULL;
    const Onnx__Attribute *held = maker ? attr_find(maker, "value") : NULL;
    const Onnx__Tensor *strings = held ? held->t : value ? value->initializer : NULL;
    for (size_t i = 0; strings && i < strings->n_string_data; i++) {
        ProtobufCBinaryData word = strings->string_data[i];
        if (word.len && word.len <= LONGEST_WORD && feed_input->words.count < MOST_WORDS)
            PUSH(job, &feed_input->words,
                 job_format(job, "%.*s", (int)word.len, (const char *)word.data));
    }
}

static void list_words(FeedInput *feed_input, const Value *value, int distance)
{
    Job *job = value->graph->model->job;
    FOR_USES (use, value) {
        const Node *user = use->user;
        job_tick(job);
        bool looks_up = user->op == OP_Unknown && text_equal(user->proto->domain, "ai.onnx.ml");
        for (int i = 0; looks_up && i < user->n_attributes; i++)
            list_attribute(job, feed_input, user->attributes[i]);
        if (user->op == OP_Equal)
            list_constant(job, feed_input, other_input(user, value));
        if (op_has(user->op, MOVES) && role_of(use) == INPUT_DATA && output_of(user, 0) &&
            distance < MOST_WORD_DISTANCE)
            list_words(feed_input, user->outputs[0], distance + 1);
    }
}

/* The encoders and vectorizers of classical models list the keys that they know. */
void feed_input_list_words(FeedInput *feed_input)
{
    feed_input->words.count = 0;
    if (feed_input->kind == ONNXFUSE_MAP || !dtype_is_float(feed_input->value->type))
        list_words(feed_input, feed_input->value, 0);
}
