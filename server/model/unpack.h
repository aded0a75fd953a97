/* Tar, tar.gz, zip and gzip, told apart by content. */
#ifndef SERVER_MODEL_UNPACK_H
#define SERVER_MODEL_UNPACK_H

#include "server/model/intake.h"
#include "server/model/progress.h"

#define UNNAMED_MODEL "model.onnx"

typedef enum {
    PACKING_NONE,   /* nothing was unpacked */
    PACKING_GZIP,   /* one file, now UNNAMED_MODEL */
    PACKING_ARCHIVE /* a folder tree */
} Packing;

bool unpack(const char *path, Intake *intake, const Progress *progress, Packing *packing,
            Problem *problem);

#endif
