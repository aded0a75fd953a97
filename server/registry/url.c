#include "server/registry/url.h"

#include "pipeline/options.h"

#include <ctype.h>
#include <curl/curl.h>
#include <string.h>

Path url_escape(const char *text, const char *also_kept)
{
    Path escaped = {""};

    for (const unsigned char *byte = (const unsigned char *)text; *byte; byte++) {
        bool kept = isalnum(*byte) || strchr("-._~", *byte) || strchr(also_kept, *byte);
        text_append(escaped.text, sizeof escaped.text, kept ? "%c" : "%%%02X", *byte);
    }
    return escaped;
}

static Path origin_of(const char *url)
{
    static const CURLUPart parts[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};
    CURLU *parsed = curl_url();
    bool ok = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK;
    Path origin = {""};

    for (size_t i = 0; ok && i < COUNT(parts); i++) {
        char *part = NULL;
        ok = curl_url_get(parsed, parts[i], &part, CURLU_DEFAULT_PORT) == CURLUE_OK;
        text_append(origin.text, sizeof origin.text, "%s ", ok ? part : "");
        curl_free(part);
    }
    curl_url_cleanup(parsed);
    return ok ? origin : (Path){""};
}

bool url_same_origin(const char *a, const char *b)
{
    Path origin = origin_of(a);

    return *origin.text && strcasecmp(origin.text, origin_of(b).text) == 0;
}

bool url_query(const char *url, json_t *list, Problem *problem)
{
    Path copy = path_format("%s", url);
    char *rest = copy.text;
    bool ok = true;

    strsep(&rest, "?");
    for (char *pair; ok && (pair = strsep(&rest, "&"));) {
        char *decoded = curl_easy_unescape(NULL, pair, 0, NULL);
        char *value = decoded;
        const char *name = strsep(&value, "=");

        if (name && *name)
            ok = options_add(list, name, value ? value : "", problem);
        curl_free(decoded);
    }
    return ok;
}
