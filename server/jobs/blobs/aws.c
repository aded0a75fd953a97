#include "server/jobs/blobs/aws.h"

#include <libxml/parser.h>
#include <libxml/xpath.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { CONNECT_SECONDS = 5, MAX_ANSWER = 1 << 20, MAX_URL = 1024 };

const char *aws_variable(const char *name, const char *fallback)
{
    const char *value = getenv(name);

    return value && *value ? value : fallback;
}

const char *aws_region(void)
{
    return aws_variable("AWS_REGION", aws_variable("AWS_DEFAULT_REGION", "us-east-1"));
}

Path aws_host(const char *service)
{
    return path_format("%s.%s.amazonaws.com%s", service, aws_region(),
                       text_starts_with(aws_region(), "cn-") ? ".cn" : "");
}

Path aws_host_of(const char *url)
{
    bool is_plain = (text_starts_with(url, "http://") || text_starts_with(url, "https://")) &&
                    !strpbrk(url, "?#") && strlen(url) <= MAX_URL;
    CURLU *parsed = is_plain ? curl_url() : NULL;
    char *name = NULL;

    if (parsed && curl_url_set(parsed, CURLUPART_URL, url, CURLU_DISALLOW_USER) == CURLUE_OK)
        curl_url_get(parsed, CURLUPART_HOST, &name, 0);
    Path host = path_format("%s", name ? name : "");
    curl_free(name);
    curl_url_cleanup(parsed);
    return host;
}

bool aws_endpoint(const char *variable, Path *url, Problem *problem)
{
    const char *name = aws_variable(variable, NULL) ? variable : "AWS_ENDPOINT_URL";
    bool ignored = strcasecmp(aws_variable("AWS_IGNORE_CONFIGURED_ENDPOINT_URLS", ""), "true") == 0;
    const char *given = ignored ? "" : aws_variable(name, "");
    int length = (int)strlen(given);

    while (length > 0 && given[length - 1] == '/')
        length--;
    *url = path_format("%.*s", length, given);
    return !*given || *aws_host_of(url->text).text ||
           FAIL(problem, PROBLEM_INVALID_OPTION,
                "%s takes a URL such as https://host:port, with no user or query", name);
}

bool aws_begin(Outgoing *call, CURL *curl, const char *url, Problem *problem)
{
    const char *authorities = aws_variable("AWS_CA_BUNDLE", NULL);

    if (!outgoing_begin(call, curl, url, MAX_ANSWER, problem))
        return false;
    if (authorities)
        curl_easy_setopt(curl, CURLOPT_CAINFO, authorities);
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    return true;
}

xmlDoc *aws_parse_xml(const char *text)
{
    text += strspn(text, " \t\r\n");
    return xmlReadMemory(text, (int)strlen(text), NULL, NULL,
                         XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING);
}

bool aws_copy_element(xmlDoc *document, const char *name, char *to, size_t size)
{
    xmlXPathContext *context = document ? xmlXPathNewContext(document) : NULL;
    Path search = path_format("normalize-space(//*[local-name()='%s'])", name);
    xmlXPathObject *found = context ? xmlXPathEval((const xmlChar *)search.text, context) : NULL;
    const char *text = found ? (const char *)found->stringval : "";
    bool fits = strlen(text) < size;

    text_copy(to, size, text);
    xmlXPathFreeObject(found);
    xmlXPathFreeContext(context);
    return fits;
}
