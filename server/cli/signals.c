#include "server/cli/cli.h"

#include <signal.h>

static volatile sig_atomic_t caught_signal;

static void catch_signal(int number)
{
    caught_signal = number;
}

void cli_catch_stop_signals(void)
{
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction catch = {.sa_handler = catch_signal, .sa_flags = SA_RESTART};

    for (size_t i = 0; i < COUNT(numbers); i++) {
        struct sigaction inherited;
        if (sigaction(numbers[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaction(numbers[i], &catch, NULL);
    }
}

bool cli_caught_signal(void)
{
    return caught_signal != 0;
}

int cli_pass_signal_on(int status)
{
    if (caught_signal && status != EXIT_DONE) {
        signal(caught_signal, SIG_DFL);
        raise(caught_signal);
    }
    return status;
}
