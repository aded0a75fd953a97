#include "server/http/admit.h"

#include "server/base/crypto.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <string.h>

static bool check_token(Request *request)
{
    static const char scheme[] = "Bearer ";
    const char *header = request_header(request, MHD_HTTP_HEADER_AUTHORIZATION);
    const char *token = NULL;

    if (header && strncasecmp(header, scheme, strlen(scheme)) == 0)
        token = header + strlen(scheme) + strspn(header + strlen(scheme), " ");
    if (crypto_secret_equals(token, request->settings->token))
        return true;
    reply_header(request, MHD_HTTP_HEADER_WWW_AUTHENTICATE, "Bearer realm=\"onnxfuse\"");
    return FAIL(&request->problem, PROBLEM_UNAUTHORIZED, "%s",
                token ? "the token is wrong" : "send the header 'Authorization: Bearer TOKEN'");
}

/* Of "NAME:PORT" or "[IPV6]:PORT", where the port may be missing. */
static Path name_in(const char *authority)
{
    bool bracketed = *authority == '[';

    authority += bracketed;
    return path_format("%.*s", (int)strcspn(authority, bracketed ? "]" : ":"), authority);
}

static bool is_listed(const Settings *settings, const char *name)
{
    Path patterns = path_format("%s", settings->allowed_hosts);

    for (char *rest = patterns.text, *pattern; (pattern = strsep(&rest, ", "));)
        if (*pattern && fnmatch(name_in(pattern).text, name, FNM_CASEFOLD) == 0)
            return true;
    return false;
}

/* A site can point its own name at this machine, and its pages then count as ours. It cannot do so
 * with an address, or with localhost. */
static bool is_our_name(const Settings *settings, const char *name)
{
    struct in6_addr address;

    return inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1 ||
           strcasecmp(name, "localhost") == 0 || text_ends_with_any_case(name, ".localhost") ||
           strcasecmp(name, name_in(settings->listen).text) == 0 || is_listed(settings, name);
}

/* Every browser sends Host, so a request without it is from none. */
static bool check_host(Request *request, const char *host)
{
    return !host || !*host || is_our_name(request->settings, name_in(host).text) ||
           FAIL(&request->problem, PROBLEM_FORBIDDEN,
                "without a token the daemon does not answer to the name '%.200s'; add it to "
                "allowed_hosts, or set a token",
                name_in(host).text);
}

/* A proxy may have replaced Host, so a page from a listed name is ours too. */
static bool check_origin(Request *request, const char *host)
{
    const char *origin = request_header(request, MHD_HTTP_HEADER_ORIGIN);
    if (!origin)
        return true;

    const char *site = text_after(origin + strcspn(origin, ":"), "://");
    if (site &&
        ((host && strcasecmp(site, host) == 0) || is_listed(request->settings, name_in(site).text)))
        return true;
    return FAIL(&request->problem, PROBLEM_FORBIDDEN,
                "without a token the daemon does not answer a page from '%.200s'; if that is its "
                "proxy, add the name to allowed_hosts",
                origin);
}

bool admit_client(Request *request)
{
    const char *host = request_header(request, MHD_HTTP_HEADER_HOST);

    if (*request->settings->token)
        return check_token(request);
    return check_host(request, host) && check_origin(request, host);
}
