/* Who gets an answer: whoever has the token or, where there is none, anyone but another site's
 * page in a browser. */
#ifndef SERVER_HTTP_ADMIT_H
#define SERVER_HTTP_ADMIT_H

#include "server/http/request.h"

bool admit_client(Request *request);

#endif
