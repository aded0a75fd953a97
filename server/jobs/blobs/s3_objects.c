#include "server/jobs/blobs/s3_objects.h"

#include "server/jobs/blobs/crc32c.h"
#include "server/registry/url.h"

#include <libxml/entities.h>
#include <stdlib.h>
#include <string.h>

/* S3 takes up to 10,000 parts, of 5 MiB to 5 GiB each but for the last. */
enum { LEAST_PART = 16 << 20, MOST_PARTS = 10000, READ_SIZE = 8 << 20, MOST_ABORTS = 100 };

typedef struct {
    S3 *s3;
    Path key;
    Reader *source;
    const Progress *progress;
    Problem *problem;
} Put;

Path s3_checksum_header(uint32_t crc)
{
    return path_format("x-amz-checksum-crc32c: %s", crc32c_base64(crc).text);
}

/* By the whole key, the only prefix that MinIO lists by. No key of ours begins another. */
Path s3_uploads_query(const char *key)
{
    return path_format("prefix=%s&uploads=", ESCAPED(key));
}

static uint32_t range_crc(const Put *put, uint64_t offset, uint64_t size)
{
    return manifest_range_crc(&put->source->manifest, offset, size);
}

static bool put_range(const Put *put, const char *query, uint64_t offset, uint64_t size,
                      S3Answer *answer)
{
    Path header = s3_checksum_header(range_crc(put, offset, size));
    S3Call call = {.method = "PUT",
                   .key = put->key.text,
                   .query = query,
                   .header = header.text,
                   .source = put->source,
                   .offset = offset,
                   .size = size,
                   .progress = put->progress};

    return s3_call(put->s3, &call, answer, put->problem);
}

/* Writes the list that completes the upload. */
static bool put_parts(const Put *put, const char *upload, FILE *list)
{
    uint64_t total = put->source->manifest.files.total_size;
    uint64_t part_size = LEAST_PART * (total / LEAST_PART / MOST_PARTS + 1);
    unsigned number = 1;

    fputs("<CompleteMultipartUpload xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">", list);
    for (uint64_t offset = 0; offset < total; offset += part_size, number++) {
        uint64_t size = at_most(total - offset, part_size);
        S3Answer answer;

        if (!put_range(put, PATH("partNumber=%u&%s", number, upload), offset, size, &answer))
            return false;
        xmlChar *etag = xmlEncodeSpecialChars(NULL, (const xmlChar *)answer.etag);
        fprintf(list,
                "<Part><ChecksumCRC32C>%s</ChecksumCRC32C><ETag>%s</ETag>"
                "<PartNumber>%u</PartNumber></Part>",
                crc32c_base64(range_crc(put, offset, size)).text, etag ? (const char *)etag : "",
                number);
        xmlFree(etag);
    }
    fputs("</CompleteMultipartUpload>", list);
    return fflush(list) == 0 || FAIL_MEMORY(put->problem);
}

static Path upload_query(const S3Answer *answer)
{
    return path_format("uploadId=%s", ESCAPED(answer->upload_id));
}

static bool put_in_parts(const Put *put)
{
    S3Call call = {.method = "POST",
                   .key = put->key.text,
                   .query = "uploads=",
                   .header = "x-amz-checksum-algorithm: CRC32C",
                   .text = "",
                   .progress = put->progress};
    S3Answer answer;
    char *parts = NULL;
    size_t parts_size;

    if (!s3_call(put->s3, &call, &answer, put->problem))
        return false;
    FILE *list = open_memstream(&parts, &parts_size);
    if (!list)
        return FAIL_MEMORY(put->problem);

    Path upload = upload_query(&answer);
    bool ok = put_parts(put, upload.text, list);
    fclose(list);
    call.query = upload.text;
    call.header = NULL;
    call.text = parts;
    ok = ok && s3_call(put->s3, &call, &answer, put->problem);
    free(parts);
    return ok;
}

bool s3_put(S3 *s3, const char *name, Reader *source, const Progress *progress, Problem *problem)
{
    Put put = {s3, s3_key(s3, name), source, progress, problem};
    uint64_t size = source->manifest.files.total_size;

    if (size <= LEAST_PART)
        return put_range(&put, NULL, 0, size, &(S3Answer){0});
    if (!put_in_parts(&put))
        return false;

    /* Any that is open now is what an earlier try, or a repeated call, has left. The object is
     * whole whether or not they can be freed. */
    s3_abort_uploads(s3, name, &(Problem){0});
    return true;
}

typedef struct {
    Reader reader;
    S3 *s3;
    Path key;
    const Progress *progress;
} ObjectReader;

static bool fetch_range(Reader *reader, uint64_t offset, char *buffer, size_t size,
                        Problem *problem)
{
    const ObjectReader *object = (ObjectReader *)reader;
    S3Call call = {.method = "GET",
                   .key = object->key.text,
                   .sink = buffer,
                   .offset = offset,
                   .size = size,
                   .progress = object->progress};
    S3Answer answer;

    return s3_call(object->s3, &call, &answer, problem) ||
           ((s3_answered(&answer, "NoSuchKey") || s3_answered(&answer, "InvalidRange")) &&
            reader_fail_damaged(problem, "the object is gone or cut short"));
}

static void close_nothing(Reader *reader)
{
    (void)reader;
}

Reader *s3_read(S3 *s3, const char *name, const char *manifest, const Progress *progress,
                Problem *problem)
{
    ObjectReader *object = malloc(sizeof *object);
    if (!object) {
        (void)FAIL_MEMORY(problem);
        return NULL;
    }

    *object = (ObjectReader){
        .reader = {.fetch_size = READ_SIZE, .fetch = fetch_range, .close = close_nothing},
        .s3 = s3,
        .key = s3_key(s3, name),
        .progress = progress};
    if (manifest_parse(manifest, &object->reader.manifest, problem))
        return &object->reader;
    reader_close(&object->reader);
    return NULL;
}

bool s3_delete(S3 *s3, const char *name, Problem *problem)
{
    Path key = s3_key(s3, name);
    S3Answer answer;

    return s3_call(s3, &(S3Call){.method = "DELETE", .key = key.text}, &answer, problem) ||
           s3_answered(&answer, "NoSuchKey");
}

bool s3_abort_uploads(S3 *s3, const char *name, Problem *problem)
{
    Path key = s3_key(s3, name);
    Path search = s3_uploads_query(key.text);
    S3Answer answer;

    for (int aborts = 0; aborts < MOST_ABORTS; aborts++) {
        if (!s3_call(s3, &(S3Call){.method = "GET", .key = "", .query = search.text}, &answer,
                     problem))
            return false;
        if (!*answer.upload_id)
            break;

        Path upload = upload_query(&answer);
        if (!s3_call(s3, &(S3Call){.method = "DELETE", .key = key.text, .query = upload.text},
                     &answer, problem))
            return s3_answered(&answer, "NoSuchUpload");
    }
    return true;
}
