/* The header is the text of a Python dictionary:
 *
 *   {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
#include "pipeline/samples/npy.h"

#include "pipeline/runner/ort_api.h"
#include "support/text.h"

#include <string.h>

#define MAGIC "\x93NUMPY"
#define MALFORMED "has a malformed header"
#define OTHER_TYPE "is of a type that ONNX does not have"
#define MAX_ELEMENTS ((uint64_t)1 << 40)
#define MAX_CHARACTERS ((uint64_t)1 << 20) /* of one string */

enum { TYPE_COMPLEX64 = 14, TYPE_COMPLEX128 };

static const struct {
    const char *code;
    int32_t type;
} number_types[] = {{"b1", TYPE_BOOL},      {"i1", TYPE_INT8},       {"i2", TYPE_INT16},
                    {"i4", TYPE_INT32},     {"i8", TYPE_INT64},      {"u1", TYPE_UINT8},
                    {"u2", TYPE_UINT16},    {"u4", TYPE_UINT32},     {"u8", TYPE_UINT64},
                    {"f2", TYPE_FLOAT16},   {"f4", TYPE_FLOAT},      {"f8", TYPE_DOUBLE},
                    {"c8", TYPE_COMPLEX64}, {"c16", TYPE_COMPLEX128}};

static void skip_space(const char **text)
{
    *text += strspn(*text, " \t\r\n");
}

static bool take(const char **text, const char *word)
{
    skip_space(text);
    const char *rest = text_after(*text, word);
    *text = rest ? rest : *text;
    return rest != NULL;
}

static bool take_string(const char **text, ShortText *string)
{
    if (!take(text, "'") && !take(text, "\""))
        return false;

    const char *end = strchr(*text, (*text)[-1]);
    if (!end || (size_t)(end - *text) >= sizeof string->text)
        return false;
    text_copy(string->text, (size_t)(end - *text) + 1, *text);
    *text = end + 1;
    return true;
}

/* Such as "<f4", "|b1" or "<U12": the byte order, the kind and a size. */
static const char *take_type(const char **text, NpyHeader *header)
{
    ShortText name;
    uint64_t size;

    if (take(text, "["))
        return "has named fields; save each as an array of its own";
    if (!take_string(text, &name) || !*name.text)
        return MALFORMED;

    const char *code = name.text + (strchr("<>|=", *name.text) != NULL);
    if (*code == 'O')
        return "holds Python objects, which are never unpickled; save text as array.astype(str)";
    if (!*code || !text_to_number(code + 1, &size))
        return OTHER_TYPE;
    header->is_big_endian = *name.text == '>';
    if (*code == 'U' || *code == 'S') {
        header->type = TYPE_STRING;
        header->unit_size = *code == 'U' ? 4 : 1;
        header->item_size = size * header->unit_size;
        return size <= MAX_CHARACTERS ? NULL : "has strings of over 1,048,576 characters";
    }
    for (size_t i = 0; i < COUNT(number_types); i++)
        if (strcmp(code, number_types[i].code) == 0)
            header->type = number_types[i].type;
    header->item_size = size;
    header->unit_size = *code == 'c' ? size / 2 : size;
    return header->type ? NULL : OTHER_TYPE;
}

static const char *take_order(const char **text, NpyHeader *header)
{
    header->is_fortran = take(text, "True");
    return header->is_fortran || take(text, "False") ? NULL : MALFORMED;
}

static const char *take_shape(const char **text, NpyHeader *header)
{
    uint64_t extent = 1, size; /* the count, were no axis empty */

    header->count = 1;
    if (!take(text, "("))
        return MALFORMED;
    for (bool more = true; !take(text, ")"); more = take(text, ",")) {
        if (!more || !(*text = text_read_number(*text, &size)))
            return MALFORMED;
        take(text, "L"); /* Python 2's long */
        if (header->rank == NPY_MAX_RANK)
            return "has over 32 axes";
        if (size > MAX_ELEMENTS / extent)
            return "has an impossibly large shape";
        extent *= size ? size : 1;
        header->count *= size;
        header->dims[header->rank++] = (int64_t)size;
    }
    return NULL;
}

static const struct {
    const char *key;
    const char *(*take_value)(const char **text, NpyHeader *header);
} entries[] = {{"descr", take_type}, {"fortran_order", take_order}, {"shape", take_shape}};

static const char *take_entry(const char **text, NpyHeader *header, unsigned *seen)
{
    ShortText key;

    if (!take_string(text, &key) || !take(text, ":"))
        return MALFORMED;
    for (size_t i = 0; i < COUNT(entries); i++) {
        if (strcmp(key.text, entries[i].key) != 0 || *seen >> i & 1)
            continue;
        *seen |= 1U << i;
        return entries[i].take_value(text, header);
    }
    return MALFORMED;
}

static const char *parse(const char *text, NpyHeader *header)
{
    unsigned seen = 0;

    if (!take(&text, "{"))
        return MALFORMED;
    for (bool more = true; !take(&text, "}"); more = take(&text, ",")) {
        const char *fault = more ? take_entry(&text, header, &seen) : MALFORMED;
        if (fault)
            return fault;
    }
    skip_space(&text);
    return !*text && seen == (1U << COUNT(entries)) - 1 ? NULL : MALFORMED;
}

const char *npy_read_header(NpyRead read, void *context, NpyHeader *header)
{
    struct {
        char magic[sizeof MAGIC - 1];
        uint8_t major, minor;
    } start;
    char text[NPY_MAX_HEADER + 1];
    uint32_t length = 0; /* little-endian, as the core asserts of the machine */

    *header = (NpyHeader){0};
    if (!read(context, &start, sizeof start) || memcmp(start.magic, MAGIC, sizeof start.magic) != 0)
        return "is not in NumPy's format";
    if (start.major < 1 || start.major > 3)
        return "is in another version of NumPy's format than 1, 2 or 3";
    if (!read(context, &length, start.major == 1 ? 2 : 4))
        return NPY_CUT_SHORT;
    if (length > NPY_MAX_HEADER)
        return "has a header of over 10,000 bytes";
    if (!read(context, text, length))
        return NPY_CUT_SHORT;
    text[length] = '\0';
    return parse(text, header);
}
