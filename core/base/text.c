#include "base/text.h"

#include <jansson.h>
#include <stdint.h>
#include <stdlib.h>

/* The length of the printable UTF-8 character at `text`, or 0. */
static int printable_length(const unsigned char *text)
{
    static const uint32_t smallest[] = {0, 0, 0xA0, 0x800, 0x10000};
    if (text[0] < 0x80)
        return text[0] >= 0x20 && text[0] != 0x7F;
    int length = __builtin_clz(~((uint32_t)text[0] << 24));
    if (length < 2 || length > 4)
        return 0;
    uint32_t code = text[0] & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (text[i] & 0x3FU);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= smallest[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

void text_make_printable(char *text)
{
    while (*text) {
        int length = printable_length((const unsigned char *)text);
        if (!length)
            *text = '?';
        text += length ? length : 1;
    }
}

char *text_dump_json(const json_t *document, size_t flags)
{
    char usual[16 << 10]; /* spares most documents a second pass */
    size_t size = json_dumpb(document, usual, sizeof usual, flags);
    char *text = size ? calloc(size + 1, 1) : NULL;
    if (text && size <= sizeof usual)
        return memcpy(text, usual, size);
    if (text && json_dumpb(document, text, size, flags) == size)
        return text;
    free(text);
    return NULL;
}

char *text_of_json(const json_t *document)
{
    return text_dump_json(document, JSON_INDENT(2));
}
