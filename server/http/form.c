#include "server/http/form.h"

#include "support/files.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFER_SIZE = 64 << 10, MAX_BOUNDARY = 200, MAX_HEADERS = 16 << 10 };

typedef enum { PREAMBLE, AFTER_BOUNDARY, CONTENT, EPILOGUE } Place;

struct Form {
    FormSink sink;
    char delimiter[MAX_BOUNDARY + sizeof "\r\n--"];
    Place place;
    Path field;
    bool is_file, has_file;
    size_t size;
    char buffer[BUFFER_SIZE];
};

static bool fail_form(Problem *problem)
{
    return FAIL(problem, PROBLEM_BAD_REQUEST,
                "the multipart/form-data body is malformed, cut short or has no file; send each "
                "file as a part with a filename, or the model as the body itself");
}

/* Reads a token or a quoted string, and returns its end. A backslash escapes only a quote: clients
 * leave those in names as they are. */
static const char *read_value(const char *text, Path *value)
{
    bool quoted = *text == '"';
    size_t length = 0;

    for (text += quoted; *text && *text != (quoted ? '"' : ';'); text++) {
        text += quoted && text[0] == '\\' && text[1] == '"';
        if (length + 1 < sizeof value->text)
            value->text[length++] = *text;
    }
    while (!quoted && length > 0 && isblank((unsigned char)value->text[length - 1]))
        length--;
    value->text[length] = '\0';
    return text;
}

/* A parameter of a header such as `form-data; name="a"; filename=b`, or "". */
static Path parameter_of(const char *header, const char *name)
{
    Path value;

    while ((header = strchr(header, ';'))) {
        header += 1 + strspn(header + 1, " \t");
        bool wanted = strcspn(header, "=; \t") == strlen(name) &&
                      strncasecmp(header, name, strlen(name)) == 0;
        header += strcspn(header, "=;");
        if (*header != '=')
            continue;
        header = read_value(header + 1 + strspn(header + 1, " \t"), &value);
        if (wanted)
            return value;
    }
    return (Path){""};
}

/* RFC 8187's `filename*=utf-8''...`, which .NET sends beside a mangled plain name. */
static Path filename_of(const char *disposition)
{
    static const char charset[] = "utf-8'";
    Path extended = parameter_of(disposition, "filename*");
    const char *next = strncasecmp(extended.text, charset, strlen(charset)) == 0
                           ? strchr(extended.text + strlen(charset), '\'')
                           : NULL;
    Path name = {""};

    if (!next)
        return parameter_of(disposition, "filename");
    for (char *out = name.text; *++next; out++) {
        bool escaped =
            *next == '%' && isxdigit((unsigned char)next[1]) && isxdigit((unsigned char)next[2]);
        *out = (char)(escaped ? strtol((char[]){next[1], next[2], '\0'}, NULL, 16) : *next);
        next += escaped ? 2 : 0;
    }
    return name;
}

Form *form_new(const char *content_type, FormSink sink, Problem *problem)
{
    Path boundary = parameter_of(content_type, "boundary");
    if (!*boundary.text || strlen(boundary.text) > MAX_BOUNDARY) {
        fail_form(problem);
        return NULL;
    }

    Form *form = calloc(1, sizeof *form);
    if (!form) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }
    form->sink = sink;
    text_append(form->delimiter, sizeof form->delimiter, "\r\n--%s", boundary.text);
    form->size = 2; /* so that a boundary on the first line is like any other */
    memcpy(form->buffer, form->delimiter, form->size);
    return form;
}

/* `headers` starts with the rest of the boundary's line. */
static bool begin_part(Form *form, char *headers, Problem *problem)
{
    static const char key[] = "\r\nContent-Disposition:";
    char *disposition = strcasestr(headers, key);

    if (!disposition || headers[strspn(headers, " \t")] != '\r')
        return fail_form(problem);
    disposition += strlen(key);
    disposition[strcspn(disposition, "\r")] = '\0';

    Path filename = filename_of(disposition);
    form->field = parameter_of(disposition, "name");
    form->is_file = *filename.text;
    form->has_file |= form->is_file;
    form->place = CONTENT;
    return !form->is_file || form->sink.begin(form->sink.context, filename.text, problem);
}

static bool take_headers(Form *form, char *data, size_t size, size_t *used, Problem *problem)
{
    static const char blank_line[] = "\r\n\r\n";

    if (size >= 2 && memcmp(data, "--", 2) == 0) {
        form->place = EPILOGUE;
        *used = size;
        return true;
    }
    char *end =
        memmem(data, size < MAX_HEADERS ? size : MAX_HEADERS, blank_line, strlen(blank_line));
    if (!end)
        return size < MAX_HEADERS || fail_form(problem);
    *end = '\0';
    *used = (size_t)(end - data) + strlen(blank_line);
    return begin_part(form, data, problem);
}

/* What could be the start of a delimiter is kept back. */
static bool take_content(Form *form, const char *data, size_t size, size_t *used, Problem *problem)
{
    size_t length = strlen(form->delimiter);
    const char *end = memmem(data, size, form->delimiter, length);
    size_t content = end ? (size_t)(end - data) : size < length ? 0 : size - length + 1;
    bool in_part = form->place == CONTENT;

    *used = content + (end ? length : 0);
    if (end)
        form->place = AFTER_BOUNDARY;
    if (!in_part || content == 0) /* as a file input that was left empty has */
        return true;
    if (form->is_file)
        return form->sink.write(form->sink.context, data, content, problem);
    return FAIL(problem, PROBLEM_BAD_REQUEST,
                "the part '%.100s' has no filename; each part must be a file "
                "(curl -F file=@model.onnx), and options go in the query string",
                form->field.text);
}

static bool take_buffer(Form *form, Problem *problem)
{
    size_t done = 0;

    for (size_t used = 1; used > 0 && form->place != EPILOGUE; done += used) {
        used = 0;
        if (!(form->place == AFTER_BOUNDARY
                  ? take_headers(form, form->buffer + done, form->size - done, &used, problem)
                  : take_content(form, form->buffer + done, form->size - done, &used, problem)))
            return false;
    }
    form->size -= done;
    memmove(form->buffer, form->buffer + done, form->size);
    return true;
}

bool form_receive(Form *form, const char *data, size_t size, Problem *problem)
{
    for (size_t piece; size > 0 && form->place != EPILOGUE; data += piece, size -= piece) {
        piece = size < BUFFER_SIZE - form->size ? size : BUFFER_SIZE - form->size;
        memcpy(form->buffer + form->size, data, piece);
        form->size += piece;
        if (!take_buffer(form, problem))
            return false;
    }
    return true;
}

bool form_finish(const Form *form, Problem *problem)
{
    return (form->place == EPILOGUE && form->has_file) || fail_form(problem);
}
