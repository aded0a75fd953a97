#include "server/cli/cli.h"
#include "server/verify/child.h"

#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "onnxfuse turns an ONNX model into a faster one that computes the same thing.\n"
    "\n"
    "usage: onnxfuse serve [flags]                 run the HTTP daemon\n"
    "       onnxfuse optimize IN -o OUT [flags]    optimize a model or an export folder\n"
    "       onnxfuse verify ORIGINAL RESULT       run two models and compare them\n"
    "       onnxfuse rules                         list the rules\n"
    "       onnxfuse --version\n"
    "\n"
    "'onnxfuse COMMAND --help' lists a command's flags.\n";

static const struct {
    const char *name;
    int (*run)(const Arguments *arguments);
} commands[] = {
    {"serve", cli_serve}, {"optimize", cli_optimize}, {"verify", cli_verify}, {"rules", cli_rules}};

static int run(int (*command)(const Arguments *), char **words)
{
    Arguments arguments;
    Problem problem;
    int status = cli_parse(words, &arguments, &problem) ? command(&arguments)
                                                        : cli_fail(&problem, EXIT_USAGE);

    free(arguments.items);
    return status;
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";

    setlocale(LC_CTYPE, "C.UTF-8"); /* for names in archives and messages */
    signal(SIGXFSZ, SIG_IGN);       /* a file size limit is a failed write, not the end */

    for (size_t i = 0; i < COUNT(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return run(commands[i].run, argv + 2);
    if (strcmp(name, CHILD_COMMAND) == 0)
        return child_main(argv + 2, argc - 2);
    if (strcmp(name, "--version") == 0) {
        puts("onnxfuse " ONNXFUSE_VERSION);
        return EXIT_DONE;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        fputs(usage, stdout);
        return EXIT_DONE;
    }
    if (*name)
        fprintf(stderr, "onnxfuse: there is no command '%s'\n\n", name);
    fputs(usage, stderr);
    return EXIT_USAGE;
}
