/* The web page's files, built into the program. */
#include "server/base/embed.h"
#include "server/http/routes.h"

#include <string.h>

#define SCRIPT "text/javascript; charset=utf-8"

EMBED_TEXT(index_html, "server/web/index.html");
EMBED_TEXT(page_css, "server/web/page.css");
EMBED_TEXT(api_js, "server/web/api.js");
EMBED_TEXT(dom_js, "server/web/dom.js");
EMBED_TEXT(folder_js, "server/web/folder.js");
EMBED_TEXT(form_js, "server/web/form.js");
EMBED_TEXT(next_js, "server/web/next.js");
EMBED_TEXT(page_js, "server/web/page.js");
EMBED_TEXT(report_js, "server/web/report.js");
EMBED_TEXT(widgets_js, "server/web/widgets.js");

static const struct {
    const char *path, *type, *text;
} files[] = {
    {"/", "text/html; charset=utf-8", index_html},
    {"/page.css", "text/css; charset=utf-8", page_css},
    {"/api.js", SCRIPT, api_js},
    {"/dom.js", SCRIPT, dom_js},
    {"/folder.js", SCRIPT, folder_js},
    {"/form.js", SCRIPT, form_js},
    {"/next.js", SCRIPT, next_js},
    {"/page.js", SCRIPT, page_js},
    {"/report.js", SCRIPT, report_js},
    {"/widgets.js", SCRIPT, widgets_js},
};

/* Nothing from elsewhere, nothing inline, and no string ever parsed as markup. */
static const char policy[] =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'";

bool answer_page(Request *request)
{
    for (size_t i = 0; i < COUNT(files); i++) {
        if (strcmp(files[i].path, request->route->path) != 0)
            continue;
        reply_header(request, "Content-Security-Policy", "%s", policy);
        reply_header(request, MHD_HTTP_HEADER_CACHE_CONTROL, "no-cache");
        return reply_text(request, MHD_HTTP_OK, files[i].type, strdup(files[i].text));
    }
    return FAIL(&request->problem, PROBLEM_NOT_FOUND, "the page has no such file");
}
