/* The certificate authorities that outgoing calls trust. */
#ifndef SERVER_BASE_TRUST_H
#define SERVER_BASE_TRUST_H

#include <curl/curl.h>

/* The file that REQUESTS_CA_BUNDLE, CURL_CA_BUNDLE or SSL_CERT_FILE names, and the folder that
 * SSL_CERT_DIR does; for either, by default, the system's. Call it again after curl_easy_reset. */
void trust_authorities(CURL *curl);

#endif
