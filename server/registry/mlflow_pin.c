/* A model's requirements pin ONNX Runtime, and its twin inherits them. So the twin is made for the
 * pinned release; and where it needs a newer one all the same, its pin is raised. */
#include "pipeline/options.h"
#include "server/registry/mlflow.h"

#include <regex.h>
#include <stdlib.h>
#include <string.h>

/* A line of requirements.txt, or an item of a list in conda.yaml. */
#define PIN_PATTERN                                 \
    "^[ \t-]*onnxruntime([-_]gpu)?(\\[[^]]*\\])? *" \
    "((==|~=|>=|=) *([0-9]+\\.[0-9]+(\\.[0-9]+)?)[^[:space:];#]*)"
enum { MATCH_SPECIFIER = 3, MATCH_OPERATOR, MATCH_RELEASE, N_MATCHES };

#define OLDEST_RUNTIME "1.17"

typedef struct {
    size_t start, end; /* of all that follows the package's name */
    bool is_lower_bound;
    ShortText release;
} Pin;

static bool find_pin(const char *text, Pin *pin)
{
    regex_t pattern;
    regmatch_t matches[N_MATCHES];

    if (!text || regcomp(&pattern, PIN_PATTERN, REG_EXTENDED | REG_NEWLINE | REG_ICASE) != 0)
        return false;
    bool found = regexec(&pattern, text, N_MATCHES, matches, 0) == 0;
    regfree(&pattern);
    if (!found)
        return false;

    const regmatch_t *release = &matches[MATCH_RELEASE];
    pin->start = (size_t)matches[MATCH_SPECIFIER].rm_so;
    pin->end = (size_t)matches[MATCH_SPECIFIER].rm_eo;
    pin->is_lower_bound = text[matches[MATCH_OPERATOR].rm_so] == '>';
    snprintf(pin->release.text, sizeof pin->release.text, "%.*s",
             (int)(release->rm_eo - release->rm_so), text + release->rm_so);
    return true;
}

void mlflow_suggest_runtime(const char *folder, json_t *options)
{
    char *requirements = files_read_text(PATH("%s/requirements.txt", folder));
    Problem refusal = {0};
    Pin pin;

    if (find_pin(requirements, &pin)) {
        const char *release =
            strverscmp(pin.release.text, OLDEST_RUNTIME) < 0 ? OLDEST_RUNTIME : pin.release.text;
        /* In front, so that the webhook's own runtime wins. Its opset may rule this one out. */
        if (json_array_insert_new(options, 0, json_sprintf("runtime=%s", release)) == 0 &&
            !options_check(options, &refusal))
            json_array_remove(options, 0);
    }
    free(requirements);
}

static bool write_pin(const char *path, const char *text, const Pin *pin, const char *release)
{
    /* Not every release has a package that ends in .0. */
    bool any_patch = !pin->is_lower_bound && strchr(release, '.') == strrchr(release, '.');
    FILE *file = fopen(path, "we");

    if (!file)
        return false;
    fprintf(file, "%.*s%s%s%s%s", (int)pin->start, text, pin->is_lower_bound ? ">=" : "==", release,
            any_patch ? ".*" : "", text + pin->end);
    return fclose(file) == 0;
}

bool mlflow_raise_pins(const Transfer *transfer)
{
    static const char *const names[] = {"requirements.txt", "conda.yaml"};
    const char *needed = transfer->min_runtime;
    bool ok = true;

    for (size_t i = 0; ok && i < COUNT(names); i++) {
        Path path = path_format("%s/%s", transfer->result_folder, names[i]);
        char *text = files_read_text(path.text);
        Pin pin;

        if (find_pin(text, &pin) && strverscmp(pin.release.text, needed) < 0)
            ok = write_pin(path.text, text, &pin, needed) ||
                 FAIL_ERRNO(transfer->problem, "cannot raise the pin of ONNX Runtime");
        free(text);
    }
    return ok;
}
