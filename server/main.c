#include "pipeline/runner/child.h"
#include "server/cli/commands.h"

#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static int run(const CommandInfo *command, char **words)
{
    Arguments arguments;
    Problem problem;
    int status = EXIT_DONE;

    if (!cli_parse(words, &arguments, &problem)) {
        status = cli_fail(&problem, EXIT_USAGE);
    } else if (arguments.help) {
        help_print_command(command);
    } else if (!command->sections && arguments.count > 0) {
        fprintf(stderr, "usage: onnxfuse %s\n", command->name);
        status = EXIT_USAGE;
    } else {
        status = command->run(&arguments);
    }
    free(arguments.items);
    return status;
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";

    setlocale(LC_CTYPE, "C.UTF-8"); /* for names in archives and messages */
    signal(SIGXFSZ, SIG_IGN);       /* a file size limit is a failed write, not the end */

    for (const CommandInfo *command = commands; command->name; command++)
        if (strcmp(name, command->name) == 0)
            return run(command, argv + 2);
    if (strcmp(name, CHILD_COMMAND) == 0)
        return child_main();
    if (strcmp(name, SAVE_COMMAND) == 0)
        return cli_save(argv + 2, argc - 2);
    if (strcmp(name, "--version") == 0) {
        puts("onnxfuse " ONNXFUSE_VERSION);
        return EXIT_DONE;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        help_print_overview(stdout);
        return EXIT_DONE;
    }
    if (*name)
        fprintf(stderr, "onnxfuse: there is no command '%s'\n\n", name);
    help_print_overview(stderr);
    return EXIT_USAGE;
}
