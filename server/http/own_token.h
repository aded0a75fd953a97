/* The token that the daemon makes where it would otherwise serve the whole network. It is kept in
 * data_dir, so that clients outlast a restart. */
#ifndef SERVER_HTTP_OWN_TOKEN_H
#define SERVER_HTTP_OWN_TOKEN_H

#include "server/settings.h"

/* Sets settings->token. Call it with data_dir locked. */
bool own_token_load(Settings *settings, Problem *problem);

#endif
