/* Small parts of the core that a caller needs too, when it checks a result. */
#include "base/text.h"
#include "probing.h"
#include "weights/dtype.h"

size_t onnxfuse_number_size(int32_t type)
{
    return dtype_is_numeric(type) ? dtype_size(type) : 0;
}

void onnxfuse_widen(int32_t type, const void *elements, size_t count, double *numbers)
{
    const float *floats = elements;
    for (size_t i = 0; type == DT_FLOAT && i < count; i++)
        numbers[i] = floats[i];
    for (size_t i = 0; type != DT_FLOAT && i < count; i++)
        numbers[i] = (double)number_load(type, elements, i);
}

void onnxfuse_make_printable(char *text)
{
    text_make_printable(text);
}

char *onnxfuse_json_text(const struct json_t *document, size_t flags)
{
    return text_dump_json(document, flags);
}
