#include "support/text.h"

#include "probing.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void text_copy(char *to, size_t size, const char *from)
{
    snprintf(to, size, "%s", from ? from : "");
}

void text_append(char *to, size_t size, const char *format, ...)
{
    size_t used = strlen(to);
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(to + used, size - used, format, arguments);
    va_end(arguments);
}

void text_end_with(char *to, size_t size, const char *ending)
{
    size_t kept = strlen(to), room = size - 1 - strlen(ending);

    while (kept > room || (kept && to[kept] && to[kept] != ';' && to[kept] != ','))
        kept--;
    text_copy(to + kept, size - kept, ending);
}

bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool text_ends_with_any_case(const char *text, const char *suffix)
{
    size_t length = strlen(text);

    return length >= strlen(suffix) && strcasecmp(text + length - strlen(suffix), suffix) == 0;
}

bool text_is_utf8(const char *text)
{
    json_auto_t *string = json_string(text); /* which takes nothing else, in any locale */

    return string != NULL;
}

const char *text_after(const char *text, const char *prefix)
{
    return text_starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

json_t *text_to_json(const char *text)
{
    char *copy = text ? strdup(text) : NULL;
    if (!copy)
        return NULL;

    onnxfuse_make_printable(copy);
    json_t *string = json_string(copy);
    free(copy);
    return string;
}

char *text_from_json(const json_t *document, size_t flags)
{
    return onnxfuse_json_text(document, flags | JSON_DIGITS);
}

const char *text_member(const json_t *object, const char *key)
{
    const char *value = json_string_value(json_object_get(object, key));

    return value ? value : "";
}

const char *text_read_number(const char *text, uint64_t *number)
{
    if (!isdigit((unsigned char)*text))
        return NULL;

    char *end;
    errno = 0;
    *number = strtoull(text, &end, 10);
    return errno ? NULL : end;
}

bool text_to_number(const char *text, uint64_t *number)
{
    const char *end = text_read_number(text, number);

    return end && !*end;
}

void text_hex(char *hex, const unsigned char *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
}

ShortText text_size(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    double amount = (double)bytes;
    size_t unit = 0;
    ShortText size;

    for (; amount >= 1024 && unit + 1 < COUNT(units); unit++)
        amount /= 1024;
    snprintf(size.text, sizeof size.text, "%.4g %s", amount, units[unit]);
    return size;
}
