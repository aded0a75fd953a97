#include "pipeline/runner/paths.h"

json_t *path_to_json(const char *path)
{
    char text[2 * PATH_MAX];
    size_t length = 0;

    for (; *path && length + 2 <= sizeof text; path++) {
        unsigned char byte = (unsigned char)*path;
        if (byte >= 0x80)
            text[length++] = (char)(0xC0 | byte >> 6);
        text[length++] = (char)(byte >= 0x80 ? byte & 0xBF : byte);
    }
    return json_stringn(text, length);
}

Path path_from_json(const json_t *string)
{
    const unsigned char *text = (const unsigned char *)json_string_value(string);
    Path path = {""};

    for (size_t length = 0; text && *text && length < PATH_MAX; text++) {
        unsigned high = *text >= 0x80 ? (*text++ & 3U) << 6 : 0;
        path.text[length++] = (char)(high | (*text & 0x7FU));
    }
    return path;
}
