#include "server/base/outgoing.h"

#include "server/base/trust.h"

#include <stdarg.h>
#include <stdlib.h>

size_t outgoing_collect(Outgoing *call, const char *data, size_t size)
{
    return (size_t)ftell(call->body) < call->max_text ? fwrite(data, 1, size, call->body) : 0;
}

static size_t collect_all(char *data, size_t one, size_t size, void *call)
{
    (void)one;
    return outgoing_collect(call, data, size);
}

bool outgoing_begin(Outgoing *call, CURL *curl, const char *url, size_t max_text, Problem *problem)
{
    *call = (Outgoing){.curl = curl, .max_text = max_text};
    call->body = curl ? open_memstream(&call->text, &call->text_size) : NULL;
    if (!call->body)
        return FAIL_MEMORY(problem);

    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "onnxfuse/" ONNXFUSE_VERSION);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, collect_all);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, call);
    trust_authorities(curl);
    return true;
}

void outgoing_end(Outgoing *call)
{
    curl_easy_reset(call->curl);
    curl_slist_free_all(call->headers);
    fclose(call->body);
    free(call->text);
}

void outgoing_add_header(Outgoing *call, const char *format, ...)
{
    struct curl_slist *longer = NULL;
    va_list values;
    char *line;

    va_start(values, format);
    if (vasprintf(&line, format, values) >= 0) {
        longer = curl_slist_append(call->headers, line);
        free(line);
    }
    va_end(values);
    if (longer)
        call->headers = longer;
    else
        call->lacks_header = true;
}

void outgoing_upload(Outgoing *call, uint64_t size, long block, curl_read_callback on_read,
                     void *context)
{
    curl_easy_setopt(call->curl, CURLOPT_UPLOAD, 1L);
    curl_easy_setopt(call->curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)size);
    curl_easy_setopt(call->curl, CURLOPT_READFUNCTION, on_read);
    curl_easy_setopt(call->curl, CURLOPT_READDATA, context);
    curl_easy_setopt(call->curl, CURLOPT_UPLOAD_BUFFERSIZE, block);
}

void outgoing_watch(Outgoing *call, curl_write_callback on_data, curl_xferinfo_callback on_progress,
                    void *context)
{
    curl_easy_setopt(call->curl, CURLOPT_WRITEFUNCTION, on_data);
    curl_easy_setopt(call->curl, CURLOPT_WRITEDATA, context);
    curl_easy_setopt(call->curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(call->curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(call->curl, CURLOPT_XFERINFODATA, context);
}

CURLcode outgoing_perform(Outgoing *call)
{
    curl_easy_setopt(call->curl, CURLOPT_HTTPHEADER, call->headers);

    CURLcode code = call->lacks_header ? CURLE_OUT_OF_MEMORY : curl_easy_perform(call->curl);
    return fflush(call->body) == 0 ? code : CURLE_OUT_OF_MEMORY;
}

long outgoing_status(const Outgoing *call)
{
    long status = 0;

    curl_easy_getinfo(call->curl, CURLINFO_RESPONSE_CODE, &status);
    return status;
}

const char *outgoing_header(const Outgoing *call, const char *name, size_t index)
{
    struct curl_header *found;

    return curl_easy_header(call->curl, name, index, CURLH_HEADER, -1, &found) ? "" : found->value;
}

double outgoing_retry_after(const Outgoing *call)
{
    curl_off_t seconds = 0;

    curl_easy_getinfo(call->curl, CURLINFO_RETRY_AFTER, &seconds);
    return (double)seconds;
}
