/* The subcommands, and what they share. */
#ifndef SERVER_CLI_CLI_H
#define SERVER_CLI_CLI_H

#include "api/internal.h"
#include "server/settings.h"
#include "support/files.h"

enum { EXIT_DONE, EXIT_FAILED, EXIT_USAGE };

/* `--max-upload 1GiB` and `--max-upload=1GiB` both give the name "max_upload". An operand has an
 * empty name. */
typedef struct {
    char name[64];
    const char *value;
} Argument;

typedef struct {
    Argument *items;
    size_t count;
    bool help;
} Arguments;

/* `words` ends with NULL. The caller frees arguments->items. */
bool cli_parse(char **words, Arguments *arguments, Problem *problem);

/* Loads the defaults, the file that --config names, and the environment. */
bool cli_load_settings(const Arguments *arguments, Settings *settings, Problem *problem);

/* The same, and then the flags, for a command that takes all settings and nothing else. */
bool cli_daemon_settings(const Arguments *arguments, Settings *settings, Problem *problem);

/* A flag of a command that runs a job: --config, a setting that governs jobs, or a job option. */
bool cli_take_job_flag(const Argument *flag, Settings *settings, json_t *options, Problem *problem);

/* --feeds, the file or folder of the user's inputs. */
bool cli_take_feeds(const Argument *flag, const char **feeds, Problem *problem);

/* Reads the file that --plan names, if any. The caller frees it with plan_file_free. */
bool cli_read_plans(const json_t *options, PlanFile **plans, Problem *problem);

/* progress.c: shows how far a command is, and stops it on a signal. */
typedef struct {
    enum { SHOW_AUTO, SHOW_LINES, SHOW_NOTHING } style;
    bool drawn;
    double next_draw;
} ProgressDisplay;

/* Takes the value of --progress. */
bool cli_choose_progress(ProgressDisplay *display, const char *style, Problem *problem);

/* An OnnxfuseProgress over a ProgressDisplay. */
bool cli_show_progress(void *display, const char *stage, double fraction);
void cli_clear_progress(const ProgressDisplay *display);

/* Prints the problem and returns `status`. */
int cli_fail(const Problem *problem, int status);

/* signals.c: a signal cancels the work, so that it removes what it has half written. The last
 * then dies of it, so that a calling shell stops too; otherwise it returns `status`. */
void cli_catch_stop_signals(void);
bool cli_caught_signal(void);
int cli_pass_signal_on(int status);

int cli_completion(const Arguments *arguments);
int cli_manual(const Arguments *arguments);
int cli_migrate(const Arguments *arguments);
int cli_optimize(const Arguments *arguments);
int cli_rules(const Arguments *arguments);
int cli_serve(const Arguments *arguments);
int cli_verify(const Arguments *arguments);

/* save.c: a command that only the Python package runs. */
#define SAVE_COMMAND "save-result"
int cli_save(char **words, int count);

#endif
