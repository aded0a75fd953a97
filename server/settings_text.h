/* Text in the settings: what a shell or an editor leaves in it, and secrets in files of their own.
 */
#ifndef SERVER_SETTINGS_TEXT_H
#define SERVER_SETTINGS_TEXT_H

#include "support/problem.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

/* A quote or a space that a shell would have taken off, but an env file, a unit file or a word
 * processor leaves on. */
bool has_stray_ends(const char *value, size_t length);

/* A home folder, variable or command that a shell would have put in. */
bool needs_a_shell(const char *value);

/* The file's text less its final line break, for the caller to free. No message has the path, which
 * may be the secret itself. */
char *read_secret(const char *path, Problem *problem);

#endif
