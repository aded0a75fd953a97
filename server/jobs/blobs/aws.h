/* What the calls to S3 and those for its credentials share: the AWS_* variables, the set-up of
 * libcurl, and reading XML. */
#ifndef SERVER_JOBS_BLOBS_AWS_H
#define SERVER_JOBS_BLOBS_AWS_H

#include "server/base/outgoing.h"
#include "support/files.h"

#include <libxml/tree.h>

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"

/* One that is empty counts as unset. */
const char *aws_variable(const char *name, const char *fallback);
const char *aws_region(void);

/* The host of one of Amazon's own services, such as "sts", in that region. */
Path aws_host(const char *service);

/* The URL in `variable`, or else in AWS_ENDPOINT_URL, less any final slash; empty if there is
 * none. */
bool aws_endpoint(const char *variable, Path *url, Problem *problem);

/* Empty unless `url` is a plain http or https URL: one with no user, query or fragment. */
Path aws_host_of(const char *url);

/* As outgoing_begin, but AWS_CA_BUNDLE comes first among the certificate authorities. */
bool aws_begin(Outgoing *call, CURL *curl, const char *url, Problem *problem);

/* For xmlFreeDoc. NULL unless the text is whole XML. */
xmlDoc *aws_parse_xml(const char *text);

/* The text of the first element of that name, or "". False if it does not fit. */
bool aws_copy_element(xmlDoc *document, const char *name, char *to, size_t size);

#endif
