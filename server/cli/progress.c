#include "server/cli/cli.h"
#include "support/clock.h"

#include <string.h>
#include <unistd.h>

#define FIRST_DRAW_SECONDS 0.5
#define REDRAW_SECONDS 0.1

bool cli_choose_progress(ProgressDisplay *display, const char *style, Problem *problem)
{
    static const char *const styles[] = {"auto", "lines", "off"};

    for (unsigned i = 0; i < COUNT(styles); i++) {
        if (strcmp(style, styles[i]) == 0) {
            display->style = i;
            return true;
        }
    }
    return FAIL(problem, PROBLEM_INVALID_OPTION, "--progress takes auto, lines or off");
}

static void draw_bar(ProgressDisplay *display, const char *stage, double fraction)
{
    static const char full[] = "##############################";
    const int width = sizeof full - 1;

    fprintf(stderr, "\r[%-*.*s] %3.0f%% %s\033[K", width, (int)(fraction * width), full,
            100 * fraction, stage);
    display->drawn = true;
}

bool cli_show_progress(void *context, const char *stage, double fraction)
{
    ProgressDisplay *display = context;
    double now = clock_seconds();

    if (display->next_draw == 0 && display->style == SHOW_AUTO)
        display->next_draw = now + FIRST_DRAW_SECONDS;
    if (now >= display->next_draw) {
        display->next_draw = now + REDRAW_SECONDS;
        if (display->style == SHOW_LINES)
            fprintf(stderr, "progress %.3f %s\n", fraction, stage);
        else if (display->style == SHOW_AUTO && isatty(STDERR_FILENO))
            draw_bar(display, stage, fraction);
    }
    return !cli_caught_signal();
}

void cli_clear_progress(const ProgressDisplay *display)
{
    if (display->drawn)
        fputs("\r\033[K", stderr);
}
