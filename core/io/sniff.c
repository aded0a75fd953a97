#include "io/sniff.h"

#include <string.h>
#include <strings.h>

#define EXPORT_IT "; export the model to ONNX first, with torch.onnx.export or optimum-cli"

typedef struct {
    size_t offset;
    const char *magic;
    const char *verdict;
} Signature;

static const char lfs_magic[] = "version https://git-lfs";

static const Signature signatures[] = {
    {0, lfs_magic, "a Git LFS pointer; run 'git lfs pull' to fetch the real file"},
    {4, "ORTM", "an ONNX Runtime .ort file; send the .onnx model that it was converted from"},
    {8, "{\"", "a safetensors checkpoint, which holds weights but no graph" EXPORT_IT},
    {0, "GGUF", "a GGUF file" EXPORT_IT},
    {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX first, with tf2onnx"},
    {0, "\x89HDF", "an HDF5 (Keras) file; convert it to ONNX first, with tf2onnx"},
    {0, "\x80\x02", "a PyTorch checkpoint or another Python pickle" EXPORT_IT},
    {0, "\x80\x03", "a PyTorch checkpoint or another Python pickle" EXPORT_IT},
    {0, "\x80\x04", "a PyTorch checkpoint or another Python pickle" EXPORT_IT},
    {0, "\x80\x05", "a PyTorch checkpoint or another Python pickle" EXPORT_IT},
    {0, "PK\x03\x04", "a zip archive; unpack it and name the .onnx file"},
    {0, "\x1f\x8b", "a gzip file; unpack it and name the .onnx file"},
    {257, "ustar", "a tar archive; unpack it and name the .onnx file"},
};

typedef struct {
    char bytes[512];
    size_t size;
} Head;

static Head read_head(const Source *file)
{
    Head head = {.size = MIN(file->size, sizeof head.bytes - 1)};
    source_read(file, 0, head.size, head.bytes);
    return head;
}

static bool has_magic(const Head *head, size_t offset, const char *magic)
{
    return strncmp(head->bytes + offset, magic, strlen(magic)) == 0;
}

bool sniff_lfs_pointer(const Source *file)
{
    Head head = read_head(file);
    return has_magic(&head, 0, lfs_magic);
}

const char *sniff_mix_up(const Source *file)
{
    Head head = read_head(file);
    if (has_magic(&head, 0, "PK") && memmem(head.bytes, head.size, "data.pkl", 8))
        return "a PyTorch checkpoint" EXPORT_IT;
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        if (has_magic(&head, signatures[i].offset, signatures[i].magic))
            return signatures[i].verdict;
    }
    const char *text = head.bytes + strspn(head.bytes, " \t\r\n\xEF\xBB\xBF");
    if (*text == '<' && (strcasestr(text, "html") || strcasestr(text, "<?xml")))
        return "an HTML or XML page, probably an error page that was saved in place of the "
               "download; fetch the model again";
    if (text[0] == '{' && strchr(text, '"'))
        return "a JSON document; send the binary .onnx file";
    return NULL;
}
