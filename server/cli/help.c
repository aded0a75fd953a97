/* --help, for the program and for one command. */
#include "server/cli/commands.h"

#include <string.h>

#define LABEL_WIDTH 35
#define HELP_WIDTH 62

static Path synopsis_of(const CommandInfo *command)
{
    return path_format("onnxfuse %s%s%s%s", command->name, *command->operands ? " " : "",
                       command->operands, command->sections ? " [flags]" : "");
}

void help_print_overview(FILE *stream)
{
    fputs("onnxfuse turns an ONNX model into a faster one that computes the same thing.\n\n",
          stream);
    for (const CommandInfo *command = commands; command->name; command++)
        fprintf(stream, "%-6s %-41s %s\n", command == commands ? "usage:" : "",
                synopsis_of(command).text, command->summary);
    fputs("       onnxfuse --version\n\n'onnxfuse COMMAND --help' lists a command's flags.\n",
          stream);
}

static void print_wrapped(const char *label, const char *text)
{
    for (; *text; label = "") {
        int length = (int)strnlen(text, HELP_WIDTH + 1);
        const char *space = length > HELP_WIDTH ? memrchr(text, ' ', (size_t)length) : NULL;

        length = space ? (int)(space - text) : length;
        printf("  %-*s %.*s\n", LABEL_WIDTH, label, length, text);
        text += length + (space != NULL);
    }
}

static void print_flag(const json_t *flag)
{
    const char *fallback = text_member(flag, "default");
    bool repeats = json_is_true(json_object_get(flag, "repeatable"));

    print_wrapped(PATH("%s %s", flag_spelling(flag).text, flag_values(flag, "|").text),
                  PATH("%s%s%s", text_member(flag, "help"),
                       *fallback ? PATH(" [%s]", fallback) : "", repeats ? "; repeatable" : ""));
}

void help_print_command(const CommandInfo *command)
{
    json_auto_t *sections = command->sections ? command->sections() : NULL;

    printf("usage: %s\n\n%s\n", synopsis_of(command).text, command->description);
    for (size_t i = 0; i < json_array_size(sections); i++) {
        const json_t *flags = json_object_get(json_array_get(sections, i), "flags");

        printf("\n%s:\n", text_member(json_array_get(sections, i), "title"));
        for (size_t k = 0; k < json_array_size(flags); k++)
            print_flag(json_array_get(flags, k));
    }
}
