#include "pipeline/runner/reading.h"

#include <stdlib.h>
#include <string.h>

Cut cut_of(const OnnxfuseTokenAxis *axis, const char *tokens)
{
    return (Cut){strcmp(tokens, "first") == 0  ? CUT_TO_FIRST
                 : strcmp(tokens, "last") == 0 ? CUT_TO_LAST
                                               : CUT_PADDING,
                 axis->axis,
                 strdup(axis->mask ? axis->mask : ""),
                 axis->pad_id,
                 axis->zero_keeps,
                 axis->negatives_pad,
                 axis->is_counted};
}

/* The array as [sequences][length][token_bytes], or with the first two swapped. */
typedef struct {
    size_t sequences, length, token_bytes;
    bool tokens_first;
} Layout;

static Layout layout_of(const Array *array, size_t axis)
{
    Layout layout = {(size_t)array->dims[!axis], (size_t)array->dims[axis],
                     array_element_size(array), axis == 0};

    for (size_t i = 2; i < array->rank; i++)
        layout.token_bytes *= (size_t)array->dims[i];
    return layout;
}

static size_t offset_of(Layout layout, size_t sequence, size_t token)
{
    return layout.token_bytes * (layout.tokens_first ? token * layout.sequences + sequence
                                                     : sequence * layout.length + token);
}

/* The mask of an output, as [sequences][keys]; the output's tokens are the last of the keys. */
typedef struct {
    const Cut *cut;
    const OnnxfuseTensor *tensor; /* NULL where every token is real */
    size_t length;
} Mask;

static const OnnxfuseTensor *input_named(const OnnxfuseFeed *feed, const char *name)
{
    for (size_t i = 0; name && i < feed->n_inputs; i++)
        if (strcmp(feed->inputs[i]->name, name) == 0)
            return feed->inputs[i];
    return NULL;
}

static Mask mask_in(const OnnxfuseFeed *feed, const Cut *cut, size_t sequences, size_t length)
{
    const OnnxfuseTensor *mask = input_named(feed, cut->mask);
    bool fits = mask && mask->rank == 2 && onnxfuse_number_size(mask->type) &&
                (mask->dims[0] == 1 || (size_t)mask->dims[0] == sequences) &&
                (size_t)mask->dims[1] >= length;

    return (Mask){cut, fits ? mask : NULL, length};
}

static double entry_at(const OnnxfuseTensor *tensor, size_t sequence, size_t key)
{
    size_t place = sequence % (size_t)tensor->dims[0] * (size_t)tensor->dims[1] + key;
    double entry;

    onnxfuse_widen(tensor->type,
                   (const char *)tensor->data + place * onnxfuse_number_size(tensor->type), 1,
                   &entry);
    return entry;
}

static bool is_padding(const Mask *mask, size_t sequence, size_t token)
{
    const Cut *cut = mask->cut;
    double count = 0;

    if (!mask->tensor)
        return false;
    size_t keys = (size_t)mask->tensor->dims[1];
    for (size_t key = 0; cut->is_counted && key < keys; key++)
        count += entry_at(mask->tensor, sequence, key);
    if (cut->is_counted)
        return (double)token >= count;
    double entry = entry_at(mask->tensor, sequence, keys - mask->length + token);
    if (cut->negatives_pad)
        return entry <= 0;
    return cut->pad_id ? entry == (double)cut->pad_id : (entry == 0) != cut->zero_keeps;
}

static size_t last_real_token(const Mask *mask, size_t sequence)
{
    for (size_t token = mask->length; token--;)
        if (!is_padding(mask, sequence, token))
            return token;
    return mask->length - 1;
}

static void copy_one_token(const Mask *mask, Layout layout, const char *from, char *to)
{
    for (size_t sequence = 0; sequence < layout.sequences; sequence++) {
        size_t token = mask->cut->kind == CUT_TO_FIRST ? 0 : last_real_token(mask, sequence);
        memcpy(to + sequence * layout.token_bytes, from + offset_of(layout, sequence, token),
               layout.token_bytes);
    }
}

static void copy_unpadded(const Mask *mask, Layout layout, const char *from, char *to)
{
    memcpy(to, from, layout.sequences * layout.length * layout.token_bytes);
    for (size_t sequence = 0; sequence < layout.sequences; sequence++)
        for (size_t token = 0; token < layout.length; token++)
            if (is_padding(mask, sequence, token))
                memset(to + offset_of(layout, sequence, token), 0, layout.token_bytes);
}

void cut_apply(const Cut *cut, Runtime *runtime, const OnnxfuseFeed *feed, OrtValue **value)
{
    Array whole, part;
    OrtValue *copy;

    if (!cut->kind || !array_read(runtime, *value, &whole) || !whole.count || cut->axis > 1 ||
        whole.rank < 2 || !array_element_size(&whole))
        return;
    Layout layout = layout_of(&whole, cut->axis);
    if (cut->kind != CUT_PADDING)
        whole.dims[cut->axis] = 1;
    if (!runtime_ok(runtime, runtime->api.CreateTensorAsOrtValue(runtime->allocator, whole.dims,
                                                                 whole.rank, whole.type, &copy)) ||
        !array_read(runtime, copy, &part))
        return;

    Mask mask = mask_in(feed, cut, layout.sequences, layout.length);
    (cut->kind == CUT_PADDING ? copy_unpadded : copy_one_token)(&mask, layout, whole.data,
                                                                part.data);
    runtime->api.ReleaseValue(*value);
    *value = copy;
}

void *cut_padded_rows(const Cut *cut, const OnnxfuseFeed *feed, const Array *rows)
{
    const OnnxfuseTensor *tensor = input_named(feed, cut->mask);

    if (!tensor || tensor->rank != 2)
        return NULL;
    size_t width = (size_t)rows->dims[rows->rank - 1], size = array_element_size(rows);
    Layout layout = {(size_t)tensor->dims[0], (size_t)tensor->dims[1], width * size,
                     .tokens_first = rows->rank == 3 && rows->dims[0] != tensor->dims[0]};
    Mask mask = mask_in(feed, cut, layout.sequences, layout.length);
    char *copy =
        layout.sequences * layout.length == rows->count / width ? malloc(rows->count * size) : NULL;
    if (copy)
        copy_unpadded(&mask, layout, rows->data, copy);
    return copy;
}

PaddedTokens cut_padded_tokens(const Cut *cut, const OnnxfuseFeed *feed)
{
    const OnnxfuseTensor *tensor = input_named(feed, cut->mask);

    if (!tensor || tensor->rank != 2)
        return (PaddedTokens){0};
    size_t sequences = (size_t)tensor->dims[0], length = (size_t)tensor->dims[1];
    Mask mask = mask_in(feed, cut, sequences, length);
    bool *flags = calloc(sequences * length + 1, sizeof *flags);
    for (size_t i = 0; flags && i < sequences * length; i++)
        flags[i] = is_padding(&mask, i / length, i % length);
    return (PaddedTokens){flags, flags ? sequences * length : 0};
}
