/* The one door through which files with untrusted names and sizes enter a folder: from a form, an
 * archive or a registry. It keeps them inside, and within max_files and max_unpacked. */
#ifndef SERVER_UPLOAD_INTAKE_H
#define SERVER_UPLOAD_INTAKE_H

#include "server/settings.h"
#include "support/files.h"

#include <stdio.h>

typedef struct {
    const Settings *settings;
    Path folder;
    Path name; /* of the current file, normalized */
    FILE *file;
    char *buffer; /* that of `file` */
    uint64_t file_size;
    bool will_be_synced; /* so the disk may as well work while the files arrive */
    uint64_t files, folders, bytes;
} Intake;

void intake_init(Intake *intake, const Settings *settings, const char *folder);

/* Ends the current file and starts another. `expected_size` may be 0 where it is not known. */
bool intake_begin(Intake *intake, const char *name, uint64_t expected_size, Problem *problem);

bool intake_write(Intake *intake, const void *data, size_t size, Problem *problem);

/* Takes in a whole file of this machine's. */
bool intake_copy(Intake *intake, const char *path, const char *name, Problem *problem);

/* For reading the current file back before it ends. */
bool intake_flush(Intake *intake, Problem *problem);

/* Empties the current file, for another try. */
bool intake_rewind(Intake *intake, Problem *problem);

/* Ends the current file, if any. `problem` is NULL when giving up. */
bool intake_end(Intake *intake, Problem *problem);

#endif
