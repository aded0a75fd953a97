#include "server/base/trust.h"

#include "support/text.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define SYSTEM_FOLDER "/etc/ssl/certs"

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

/* In the order of Python's requests, so that the registries' own clients trust the same. */
static const char *given_bundle(void)
{
    static const char *const names[] = {"REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE"};

    for (size_t i = 0; i < COUNT(names); i++)
        if (variable(names[i]))
            return variable(names[i]);
    return NULL;
}

/* The paths that are built into libcurl are those of the machine that built it. */
static const char *system_bundle(void)
{
    static const char *const paths[] = {
        SYSTEM_FOLDER "/ca-certificates.crt",                /* Debian */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Red Hat */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    };

    for (size_t i = 0; i < COUNT(paths); i++)
        if (access(paths[i], R_OK) == 0)
            return paths[i];
    return NULL;
}

void trust_authorities(CURL *curl)
{
    const char *bundle = given_bundle();
    const char *folder = variable("SSL_CERT_DIR");
    struct stat status;

    if (bundle && stat(bundle, &status) == 0 && S_ISDIR(status.st_mode)) { /* requests takes one */
        folder = bundle;
        bundle = NULL;
    }
    bundle = bundle ? bundle : system_bundle();
    folder = folder ? folder : SYSTEM_FOLDER;
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    curl_easy_setopt(curl, CURLOPT_CAPATH, folder);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAINFO, bundle);
    curl_easy_setopt(curl, CURLOPT_PROXY_CAPATH, folder);
}
