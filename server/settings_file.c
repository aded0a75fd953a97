#include "server/settings_file.h"

#include "server/settings_text.h"
#include "support/files.h"

#include <ctype.h>
#include <ini.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    FILE *file;
    char *line;
    size_t capacity;
    int number;
    TakePair take;
    void *context;
    Problem *problem;
} Reader;

/* inih would ignore what these hide, or take it for part of a value. */
static const char *fault_of(const char *line, size_t room)
{
    const char *carriage_return = strchr(line, '\r');
    const char *after_section = *line == '[' ? strchr(line, ']') : NULL;

    if (carriage_return && carriage_return[strspn(carriage_return, "\r\n")])
        return "a carriage return stands inside the line; save the file with LF or CRLF";
    if (*line == '#' || *line == ';')
        return NULL;
    if (strlen(line) >= room)
        return "the line is too long; put a long value in the environment";
    if (after_section && !strchr("#;", after_section[1 + strspn(after_section + 1, " \t\r\n")]))
        return "text follows the [section]; give each setting a line of its own";
    return NULL;
}

/* Stops at the first fault. Indentation is dropped, or inih would join the line to the last. */
static char *read_line(char *out, int size, void *context)
{
    Reader *reader = context;
    ssize_t length =
        reader->problem->code ? -1 : getline(&reader->line, &reader->capacity, reader->file);
    if (length < 0)
        return NULL;

    const char *unmarked = text_after(reader->line, BYTE_ORDER_MARK);
    const char *line = unmarked ? unmarked : reader->line;
    line += strspn(line, " \t\f\v");
    const char *fault = strlen(reader->line) < (size_t)length
                            ? "the line holds a zero byte; save the file as UTF-8"
                            : fault_of(line, (size_t)size);
    reader->number++;
    if (fault) {
        problem_set(reader->problem, PROBLEM_INVALID_OPTION, "%s", fault);
        return NULL;
    }
    text_copy(out, (size_t)size, *line == '#' || *line == ';' ? "\n" : line);
    return out;
}

static int take_pair(void *context, const char *section, const char *name, const char *value)
{
    Reader *reader = context;
    size_t length = strlen(value);

    (void)section;
    if (length > 1 && strchr("\"'", *value) && value[length - 1] == *value)
        return FAIL(reader->problem, PROBLEM_INVALID_OPTION,
                    "the value is in quotes, which would become part of it; leave them out");
    if (strstr(value, " #") || strstr(value, "\t#") || text_starts_with(value, "# "))
        return FAIL(reader->problem, PROBLEM_INVALID_OPTION,
                    "' #' would become part of the value; put the comment on a line of its own");

    Path spelling = path_format("%s", name);
    for (char *letter = spelling.text; *letter; letter++)
        *letter = (char)(*letter == '-' ? '_' : tolower((unsigned char)*letter));
    return reader->take(reader->context, spelling.text, value, reader->problem);
}

bool settings_file_read(const char *path, TakePair take, void *context, Problem *problem)
{
    Reader reader = {fopen(path, "re"), .take = take, .context = context, .problem = problem};
    if (!reader.file)
        return FAIL_ERRNO(problem, "cannot read '%s'", path);

    problem->code = PROBLEM_NONE;
    int bad_line = ini_parse_stream(read_line, &reader, take_pair, &reader);
    if (ferror(reader.file))
        problem_set_errno(problem, "cannot read it");
    else if (problem->code)
        bad_line = reader.number;
    else if (bad_line)
        problem_set(problem, PROBLEM_INVALID_OPTION, "expected 'name = value'");
    fclose(reader.file);
    free(reader.line);
    if (problem->code)
        problem_prefix(problem, PATH("%s:%d", path, bad_line));
    return !problem->code;
}
