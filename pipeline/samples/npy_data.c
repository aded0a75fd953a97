/* An array's elements, brought to the runtime's byte order, axis order and form of strings. */
#include "pipeline/samples/npy.h"

#include "pipeline/runner/ort_api.h"

#include <stdlib.h>
#include <string.h>
#include <wchar.h>

#define NO_MEMORY "does not fit in memory"

_Static_assert(sizeof(wchar_t) == 4, "NumPy's text is UTF-32");

/* A string takes a pointer and a final zero, and is no longer in UTF-8 than in the file. */
uint64_t npy_data_size(const NpyHeader *header)
{
    uint64_t overhead = header->type == TYPE_STRING ? sizeof(char *) + 1 : 0;

    return header->count * (header->item_size + overhead);
}

static void swap_bytes(char *bytes, size_t size, size_t unit)
{
    for (char *start = bytes; start < bytes + size; start += unit) {
        for (char *low = start, *high = start + unit - 1; low < high; low++, high--) {
            char kept = *low;
            *low = *high;
            *high = kept;
        }
    }
}

/* Replaces `*items`, in which the first axis varies fastest. */
static const char *undo_fortran_order(const NpyHeader *header, char **items)
{
    size_t strides[NPY_MAX_RANK], size = header->item_size, stride = size, to = 0;
    int64_t at[NPY_MAX_RANK] = {0};
    char *ordered = malloc(header->count * size + 1);

    if (!ordered)
        return NO_MEMORY;
    for (size_t axis = header->rank; axis-- > 0; stride *= (size_t)header->dims[axis])
        strides[axis] = stride;
    for (size_t i = 0; i < header->count; i++) {
        memcpy(ordered + to, *items + i * size, size);
        for (size_t axis = 0; axis < header->rank; axis++) {
            to += strides[axis];
            if (++at[axis] < header->dims[axis])
                break;
            to -= strides[axis] * (size_t)at[axis];
            at[axis] = 0;
        }
    }
    free(*items);
    *items = ordered;
    return NULL;
}

/* An item is padded with zeros. `text` is zeroed, and has room for the item. */
static const char *decode_string(const NpyHeader *header, const void *item, char *text)
{
    const wchar_t *wide = item;
    size_t size = header->item_size, unit = header->unit_size;
    size_t length = unit == 1 ? strnlen(item, size) : wcsnlen(wide, size / unit);

    for (size_t i = length * unit; i < size; i++)
        if (((const char *)item)[i])
            return "has a string with a zero character in it, which the runtime cannot take";
    if (unit == 1)
        memcpy(text, item, length);
    else if (length && (wcsnrtombs(text, &wide, length, size, &(mbstate_t){0}) == (size_t)-1 ||
                        wide != (const wchar_t *)item + length))
        return "has a string that is not Unicode";
    return NULL;
}

/* Replaces `*items` by pointers, which the texts follow. */
static const char *decode_strings(const NpyHeader *header, char **items)
{
    char **strings = (char **)calloc(npy_data_size(header) + 1, 1);
    const char *fault = NULL;

    if (!strings)
        return NO_MEMORY;
    for (size_t i = 0; i < header->count && !fault; i++) {
        strings[i] = (char *)(strings + header->count) + i * (header->item_size + 1);
        fault = decode_string(header, *items + i * header->item_size, strings[i]);
    }
    free(*items);
    *items = (char *)strings;
    return fault;
}

static const char *decode(const NpyHeader *header, char **items)
{
    size_t size = header->count * header->item_size;

    if (header->is_big_endian)
        swap_bytes(*items, size, header->unit_size);
    for (size_t i = 0; header->type == TYPE_BOOL && i < size; i++)
        (*items)[i] = (char)((*items)[i] != 0);

    const char *fault = header->is_fortran ? undo_fortran_order(header, items) : NULL;
    return fault || header->type != TYPE_STRING ? fault : decode_strings(header, items);
}

const char *npy_read_data(NpyRead read, void *context, const NpyHeader *header, void **data)
{
    size_t size = header->count * header->item_size;
    char *items = malloc(size + 1);

    if (!items)
        return NO_MEMORY;

    const char *fault = read(context, items, size) ? decode(header, &items) : NPY_CUT_SHORT;
    if (fault)
        free(items);
    *data = fault ? NULL : items;
    return fault;
}
