/* multipart/form-data, read as it streams in. libmicrohttpd's own reader takes only quoted names,
 * and no parameter after the boundary. */
#ifndef SERVER_HTTP_FORM_H
#define SERVER_HTTP_FORM_H

#include "support/problem.h"

typedef struct Form Form;

/* Where the files go. Each returns false once it has set the problem. */
typedef struct {
    bool (*begin)(void *context, const char *filename, Problem *problem);
    bool (*write)(void *context, const void *data, size_t size, Problem *problem);
    void *context;
} FormSink;

/* NULL on failure; the caller frees it with free(). */
Form *form_new(const char *content_type, FormSink sink, Problem *problem);

bool form_receive(Form *form, const char *data, size_t size, Problem *problem);

/* Whether the body was whole, and had a file. */
bool form_finish(const Form *form, Problem *problem);

#endif
