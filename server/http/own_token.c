#include "server/http/own_token.h"

#include "support/files.h"

#include <unistd.h>

enum { TOKEN_BYTES = 24 };

/* By way of a draft, so that a crash leaves no token that is cut short. */
static bool make_token(const char *path, Problem *problem)
{
    Path draft = path_format("%s.new", path);
    unsigned char random[TOKEN_BYTES];
    char token[2 * TOKEN_BYTES + 1];

    if (getentropy(random, sizeof random) != 0)
        return FAIL_ERRNO(problem, "cannot draw a token");
    text_hex(token, random, sizeof random);
    unlink(draft.text);
    return (files_write_text(draft.text, PATH("%s\n", token)) && files_sync(draft.text) &&
            rename(draft.text, path) == 0 && files_sync(path_folder(path).text)) ||
           FAIL_ERRNO(problem, "cannot write '%s'", path);
}

bool own_token_load(Settings *settings, Problem *problem)
{
    Path path = path_format("%s/token", settings->data_dir);

    if (access(path.text, F_OK) != 0 && !make_token(path.text, problem))
        return false;
    if (settings_set(settings, "token_file", path.text, problem))
        return true;
    problem_prefix(problem, path.text);
    return false;
}
