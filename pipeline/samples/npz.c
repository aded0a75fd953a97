#include "pipeline/samples/npz.h"

#include "pipeline/runner/ort_api.h"

#include <archive.h>
#include <archive_entry.h>
#include <stdlib.h>
#include <string.h>

#define ARRAY_SUFFIX ".npy"

enum { BLOCK_SIZE = 64 << 10 };

typedef struct {
    struct archive *zip;
    bool reads_data, is_damaged;
    uint64_t bytes, max_bytes;
    Npz *npz;
    Problem *problem;
} Reader;

static bool fail_unreadable(const Reader *reader)
{
    const char *cause = archive_error_string(reader->zip);

    return FAIL(reader->problem, PROBLEM_INVALID_ARCHIVE,
                "it is damaged, or is not the zip that numpy.savez writes: %.*s",
                cause ? (int)strcspn(cause, "\n") : 0, cause ? cause : "");
}

static bool read_exactly(void *context, void *bytes, size_t size)
{
    Reader *reader = context;
    la_ssize_t got = size ? archive_read_data(reader->zip, bytes, size) : 0;

    reader->is_damaged |= got < 0;
    return got == (la_ssize_t)size;
}

static bool read_data(Reader *reader, const NpyHeader *header, OnnxfuseArray *array)
{
    void *data = NULL;
    char surplus;

    reader->bytes += npy_data_size(header);
    if (reader->bytes > reader->max_bytes)
        return FAIL(reader->problem, PROBLEM_UNPACK_LIMIT,
                    "with '%.200s' its arrays come to more than %s; save fewer rows in each file",
                    array->tensor.name, text_size(reader->max_bytes).text);
    array->fault = npy_read_data(read_exactly, reader, header, &data);
    array->tensor.data = data;
    array->tensor.bytes =
        header->count * (header->type == TYPE_STRING ? sizeof(char *) : header->item_size);
    /* The entry's checksum is checked at its end. */
    if (!array->fault && read_exactly(reader, &surplus, 1))
        array->fault = "has more data than its shape needs";
    return true;
}

/* Other methods let a file choose how much memory its reader takes. */
static bool is_packed_by_numpy(const Reader *reader)
{
    const char *method = archive_format_name(reader->zip);

    return strstr(method, "(uncompressed)") || strstr(method, "(deflation)");
}

/* numpy.savez calls the arrays that have no keyword arr_0, arr_1 and so on. */
static void find_position(OnnxfuseArray *array)
{
    const char *number = text_after(array->tensor.name, "arr_");
    uint64_t position = 0;

    array->has_position = number && text_to_number(number, &position);
    array->position = position;
}

static bool read_array(Reader *reader, const char *file)
{
    NpyHeader *header = &reader->npz->headers[reader->npz->count];
    OnnxfuseArray *array = &reader->npz->arrays[reader->npz->count];
    char *name = strndup(file, strlen(file) - strlen(ARRAY_SUFFIX));

    if (!name)
        return FAIL_MEMORY(reader->problem);
    reader->npz->count++;
    array->fault = is_packed_by_numpy(reader)
                       ? npy_read_header(read_exactly, reader, header)
                       : "is compressed by another method than numpy.savez_compressed's deflate";
    array->tensor = (OnnxfuseTensor){name, header->type, header->rank, .dims = header->dims};
    find_position(array);
    if (!array->fault && reader->reads_data && !read_data(reader, header, array))
        return false;
    return !reader->is_damaged || fail_unreadable(reader);
}

static bool read_arrays(Reader *reader)
{
    struct archive_entry *entry;

    for (unsigned entries = 0;; entries++) {
        int status = archive_read_next_header(reader->zip, &entry);
        if (status == ARCHIVE_EOF)
            return true;

        const char *file = status >= ARCHIVE_WARN ? archive_entry_pathname(entry) : NULL;
        if (!file)
            return fail_unreadable(reader);
        if (entries == NPZ_MAX_ENTRIES)
            return FAIL(reader->problem, PROBLEM_UNPACK_LIMIT, "it has more than %d arrays",
                        NPZ_MAX_ENTRIES);
        if (text_ends_with_any_case(file, ARRAY_SUFFIX) && !text_starts_with(file, "__MACOSX/") &&
            !read_array(reader, file))
            return false;
    }
}

static bool read_file(const char *path, Reader *reader)
{
    Npz *npz = reader->npz;

    *npz = (Npz){calloc(NPZ_MAX_ENTRIES, sizeof *npz->arrays),
                 calloc(NPZ_MAX_ENTRIES, sizeof *npz->headers), 0};
    if (!npz->arrays || !npz->headers || !(reader->zip = archive_read_new()))
        return FAIL_MEMORY(reader->problem);
    archive_read_support_format_zip_seekable(reader->zip);

    bool ok = archive_read_open_filename(reader->zip, path, BLOCK_SIZE) == ARCHIVE_OK
                  ? read_arrays(reader)
                  : fail_unreadable(reader);
    archive_read_free(reader->zip);
    return ok;
}

bool npz_read(const char *path, uint64_t max_bytes, Npz *npz, Problem *problem)
{
    return read_file(
        path,
        &(Reader){.reads_data = true, .max_bytes = max_bytes, .npz = npz, .problem = problem});
}

bool npz_read_outline(const char *path, Npz *npz, Problem *problem)
{
    return read_file(path, &(Reader){.npz = npz, .problem = problem});
}

void npz_free(Npz *npz)
{
    for (size_t i = 0; i < npz->count; i++) {
        free((void *)npz->arrays[i].tensor.name);
        free((void *)npz->arrays[i].tensor.data);
    }
    free(npz->arrays);
    free(npz->headers);
    *npz = (Npz){0};
}
