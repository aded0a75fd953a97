/* Tar, zip and single files, plain or compressed, told apart by content. */
#ifndef SERVER_UPLOAD_UNPACK_H
#define SERVER_UPLOAD_UNPACK_H

#include "server/upload/intake.h"
#include "support/progress.h"

#define UNNAMED_MODEL "model.onnx"

typedef enum {
    PACKING_NONE,       /* nothing was unpacked */
    PACKING_COMPRESSED, /* one compressed file, now UNNAMED_MODEL */
    PACKING_ARCHIVE     /* a folder tree */
} Packing;

bool unpack(const char *path, Intake *intake, const Progress *progress, Packing *packing,
            Problem *problem);

#endif
