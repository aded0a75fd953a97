#ifndef SERVER_REGISTRY_URL_H
#define SERVER_REGISTRY_URL_H

#include "support/files.h"

/* Percent-encoded text that lives until the end of the enclosing expression. */
#define ESCAPED(value) (url_escape(value, "").text)
#define ESCAPED_PATH(value) (url_escape(value, "/").text)

Path url_escape(const char *text, const char *also_kept);

/* Whether scheme, host and port agree. */
bool url_same_origin(const char *a, const char *b);

/* Adds the parameters of `url` to a list of "name=value", as in model/options.h. */
bool url_query(const char *url, json_t *list, Problem *problem);

#endif
