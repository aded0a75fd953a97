#include "server/settings_text.h"

#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_SECRET = 32 << 10 };

bool has_stray_ends(const char *value, size_t length)
{
    static const char *const strays[] = {"\"", "'", "“", "”", "‘", "’", " ", "\t", "\u00a0"};

    for (size_t i = 0; i < COUNT(strays); i++) {
        size_t size = strlen(strays[i]);
        bool first = length >= size && memcmp(value, strays[i], size) == 0;
        bool last = length >= size && memcmp(value + length - size, strays[i], size) == 0;
        if (first || last)
            return true;
    }
    return false;
}

/* A bare $NAME counts only as a whole part of a path or URL, since passwords have dollars too. */
bool needs_a_shell(const char *value)
{
    static const char pattern[] = "^~(/|$)"
                                  "|[$][{][A-Za-z_][A-Za-z0-9_]*(:?[-?][^}]*)?[}]"
                                  "|^[$][(].*[)]"
                                  "|(^|[/:=@])[$][A-Z_][A-Z0-9_]*([/:@]|$)";
    regex_t compiled;

    if (!strpbrk(value, "~$") || regcomp(&compiled, pattern, REG_EXTENDED | REG_NOSUB) != 0)
        return false;
    bool found = regexec(&compiled, value, 0, NULL, 0) == 0;
    regfree(&compiled);
    return found;
}

/* A zero byte would cut the secret short, to a letter or two that anyone can guess. */
static bool read_line_of_text(FILE *file, char *text, Problem *problem)
{
    size_t length = fread(text, 1, LONGEST_SECRET, file);

    text[length] = '\0';
    if (ferror(file))
        return FAIL_ERRNO(problem, "cannot read the file");
    if (length == LONGEST_SECRET || strlen(text) < length)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "the file must hold the secret alone, as UTF-8 text");
    if (text_starts_with(text, BYTE_ORDER_MARK))
        memmove(text, text + strlen(BYTE_ORDER_MARK), length + 1 - strlen(BYTE_ORDER_MARK));
    for (length = strlen(text); length > 0 && strchr("\r\n", text[length - 1]); length--)
        text[length - 1] = '\0';
    return *text || FAIL(problem, PROBLEM_INVALID_OPTION, "the file is empty");
}

char *read_secret(const char *path, Problem *problem)
{
    char *text = malloc(LONGEST_SECRET + 1);
    FILE *file = text ? fopen(path, "re") : NULL;
    bool ok =
        file ? read_line_of_text(file, text, problem) : FAIL_ERRNO(problem, "cannot read the file");

    if (file)
        fclose(file);
    if (ok)
        return text;
    free(text);
    return NULL;
}
