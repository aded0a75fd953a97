/* Keeps a database with its object store. A replica with another store would fail each job that it
 * takes, and leave its results where no other replica finds them. */
#ifndef SERVER_JOBS_PAIRING_H
#define SERVER_JOBS_PAIRING_H

#include "server/jobs/blobs/blobs.h"
#include "server/jobs/records/records.h"

/* The first store that a database meets is its own. Another takes that place only if it has the
 * latest result, as after a move. */
bool pairing_check(const Settings *settings, Records *records, Blobs *blobs, Problem *problem);

#endif
