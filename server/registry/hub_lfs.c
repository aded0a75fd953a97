/* Git LFS uploads, whole or in parts, to the signed addresses that the Hub hands out. */
#include "server/registry/hub.h"

#define LFS_TYPE "application/vnd.git-lfs+json"

typedef struct {
    Transfer *transfer;
    const char *path;
    uint64_t size;
    const char *id;
} LargeFile;

static bool fail_malformed(const LargeFile *file, const char *detail)
{
    return FAIL(file->transfer->problem, PROBLEM_REGISTRY_ERROR,
                "the Hub gave no usable upload address for '%s' %.300s", path_name(file->path),
                detail);
}

static bool put_slice(const LargeFile *file, const char *url, uint64_t offset, uint64_t size)
{
    if (!*url)
        return fail_malformed(file, "");
    return transfer_call(file->transfer, &(Call){.method = "PUT",
                                                 .url = url,
                                                 .anonymous = true,
                                                 .file = file->path,
                                                 .offset = offset,
                                                 .size = size});
}

/* `addresses` has one for each part, under its number, which may have leading zeros. */
static bool put_parts(const LargeFile *file, json_t *addresses, uint64_t part_size,
                      const char *completion)
{
    json_auto_t *urls = json_object();
    json_auto_t *parts = json_array();
    const char *key;
    json_t *url;
    uint64_t number;

    json_object_foreach (addresses, key, url)
        if (text_to_number(key, &number))
            json_object_set(urls, PATH("%llu", (unsigned long long)number), url);

    number = 1;
    for (uint64_t offset = 0, size; offset < file->size; offset += size, number++) {
        size = file->size - offset < part_size ? file->size - offset : part_size;
        if (!put_slice(file, text_member(urls, PATH("%llu", (unsigned long long)number)), offset,
                       size))
            return false;
        json_array_append_new(parts, json_pack("{sI so}", "partNumber", (json_int_t)number, "etag",
                                               text_to_json(file->transfer->answer.etag)));
    }
    return transfer_call(file->transfer,
                         &(Call){.method = "POST",
                                 .url = completion,
                                 .anonymous = true,
                                 .type = LFS_TYPE,
                                 .json = json_pack("{ss sO}", "oid", file->id, "parts", parts)});
}

static bool put_file(const LargeFile *file, const json_t *upload)
{
    json_t *header = json_object_get(upload, "header");
    const json_t *chunk = json_object_get(header, "chunk_size");
    uint64_t part_size = json_integer_value(chunk) > 0 ? (uint64_t)json_integer_value(chunk) : 0;

    if (!chunk)
        return put_slice(file, text_member(upload, "href"), 0, file->size);
    if (json_is_string(chunk) && !text_to_number(json_string_value(chunk), &part_size))
        part_size = 0;
    return part_size ? put_parts(file, header, part_size, text_member(upload, "href"))
                     : fail_malformed(file, "");
}

static bool ask_for_addresses(const LargeFile *file)
{
    Transfer *transfer = file->transfer;
    json_t *request = json_pack("{ss s[ss] ss s{ss} s[{ss sI}]}", "operation", "upload",
                                "transfers", "basic", "multipart", "hash_algo", "sha256", "ref",
                                "name", transfer->client.settings->huggingface_result_branch,
                                "objects", "oid", file->id, "size", (json_int_t)file->size);

    return transfer_call(transfer, &(Call){.method = "POST",
                                           .url = PATH("/%s.git/info/lfs/objects/batch",
                                                       text_member(transfer->source, "repo")),
                                           .type = LFS_TYPE,
                                           .json = request});
}

bool hub_upload_large(Transfer *transfer, const char *path, uint64_t size, Digest *id)
{
    LargeFile file = {transfer, path, size, id->text};
    Checksum checksum = {.kind = CHECKSUM_SHA256};
    Progress progress = client_progress(&transfer->client);

    if (!checksum_file(path, size, &checksum, &progress, transfer->problem))
        return false;
    *id = checksum.hex;
    if (!ask_for_addresses(&file))
        return false;

    json_auto_t *object =
        json_incref(json_array_get(json_object_get(transfer->answer.json, "objects"), 0));
    const json_t *error = json_object_get(object, "error");
    const json_t *actions = json_object_get(object, "actions");
    const json_t *upload = json_object_get(actions, "upload");
    const char *verify = text_member(json_object_get(actions, "verify"), "href");

    if (!object || error)
        return fail_malformed(&file, text_member(error, "message"));
    return (!upload || put_file(&file, upload)) &&
           (!*verify ||
            transfer_post(transfer, verify,
                          json_pack("{ss sI}", "oid", file.id, "size", (json_int_t)size)));
}
