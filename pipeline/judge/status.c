#include "pipeline/judge/status.h"

#include <stdarg.h>
#include <string.h>

enum { MAX_DETAIL = 1000 };

const char *verdict_name(Verdict verdict)
{
    static const char *const names[] = {"passed", "inconclusive", "failed"};

    return names[verdict];
}

static void set_detail(json_t *verification, const char *before, const char *format,
                       va_list arguments)
{
    char clause[MAX_DETAIL], detail[2 * MAX_DETAIL] = "";

    vsnprintf(clause, sizeof clause, format, arguments);
    text_append(detail, sizeof detail, "%s%s%s", before, *before ? "; " : "", clause);
    json_object_set_new(verification, "detail", text_to_json(detail));
}

Verdict status_set(json_t *verification, Verdict verdict, const char *format, ...)
{
    va_list arguments;

    json_object_set_new(verification, "status", json_string(verdict_name(verdict)));
    va_start(arguments, format);
    set_detail(verification, "", format, arguments);
    va_end(arguments);
    return verdict;
}

void status_add(json_t *verification, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    set_detail(verification, text_member(verification, "detail"), format, arguments);
    va_end(arguments);
}

Verdict status_of(const json_t *verification)
{
    const char *name = text_member(verification, "status");

    if (strcmp(name, verdict_name(VERDICT_PASSED)) == 0)
        return VERDICT_PASSED;
    return strcmp(name, verdict_name(VERDICT_FAILED)) == 0 ? VERDICT_FAILED : VERDICT_INCONCLUSIVE;
}
