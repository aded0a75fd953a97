#include "server/jobs/blobs/s3_address.h"

#include "server/jobs/blobs/aws.h"

#include <string.h>

enum { MAX_STORE_URL = 900 }; /* a key has 1,024 bytes at most */

/* Only characters that need no encoding, which servers do not all sign alike. */
static bool split_name(const char *object_store, S3Address *address, Problem *problem)
{
    const char *bucket = text_after(object_store, "s3://");
    int length = bucket ? (int)strcspn(bucket, "/") : 0;

    if (!length || bucket[strspn(bucket, LETTERS_AND_DIGITS "-._/")] || strstr(bucket, "//") ||
        strstr(bucket, "/.") || strlen(bucket) > MAX_STORE_URL)
        return FAIL(problem, PROBLEM_INVALID_OPTION,
                    "object_store takes s3://BUCKET or s3://BUCKET/PREFIX, in letters, digits, "
                    "'-', '.', '_' and '/'");

    const char *prefix = bucket + length + (bucket[length] == '/');
    address->bucket = path_format("%.*s", length, bucket);
    address->prefix =
        path_format("%s%s", prefix, *prefix && prefix[strlen(prefix) - 1] != '/' ? "/" : "");
    return true;
}

static void place_at_amazon(S3Address *address)
{
    const char *bucket = address->bucket.text;

    if (strchr(bucket, '.')) /* AWS's certificates cover no such host */
        address->url = path_format("https://%s/%s", aws_host("s3").text, bucket);
    else
        address->url = path_format("https://%s.%s", bucket, aws_host("s3").text);
}

static void place_at(const Path *endpoint, S3Address *address)
{
    address->url = path_format("%s/%s", endpoint->text, address->bucket.text);
    if (text_starts_with(aws_host_of(endpoint->text).text, PATH("%s.", address->bucket.text))) {
        address->path_style_url = address->url;
        address->url = *endpoint;
    }
}

bool s3_locate(const Settings *settings, S3Address *address, Problem *problem)
{
    const char *region = aws_region();
    Path endpoint = path_format("%s", settings->s3_endpoint);

    *address = (S3Address){0};
    if (region[strspn(region, LETTERS_AND_DIGITS "-_")])
        return FAIL(problem, PROBLEM_INVALID_OPTION, "AWS_REGION takes a name such as eu-west-1");
    if (!split_name(settings->object_store, address, problem) ||
        (!*endpoint.text && !aws_endpoint("AWS_ENDPOINT_URL_S3", &endpoint, problem)))
        return false;
    if (*endpoint.text)
        place_at(&endpoint, address);
    else
        place_at_amazon(address);
    return true;
}
