/* What the daemon keeps besides jobs: notes and duties. */
#include "server/jobs/records/script.h"

#include <stdlib.h>

bool records_get_note(Records *records, const char *name, json_t **value, Problem *problem)
{
    json_auto_t *rows = NULL;
    bool ok = script_run(records, SQL_READ, "SELECT value FROM notes WHERE name = {name}",
                         json_pack("{ss}", "name", name), &rows, problem);

    *value = json_loads(text_member(json_array_get(rows, 0), "value"), JSON_DECODE_ANY, NULL);
    return ok;
}

static bool write_note(Records *records, const char *script, const char *name, const json_t *value,
                       Problem *problem)
{
    char *text = text_from_json(value, JSON_COMPACT | JSON_ENCODE_ANY);
    bool ok = script_run(records, SQL_DURABLE, script,
                         json_pack("{ss ss}", "name", name, "value", text), NULL, problem);

    free(text);
    return ok;
}

#define ADD_NOTE_OR "INSERT INTO notes VALUES ({name}, {value}) ON CONFLICT (name) DO "

bool records_set_note(Records *records, const char *name, const json_t *value, Problem *problem)
{
    return write_note(records, ADD_NOTE_OR "UPDATE SET value = excluded.value", name, value,
                      problem);
}

bool records_set_note_once(Records *records, const char *name, const json_t *value, json_t **kept,
                           Problem *problem)
{
    *kept = NULL;
    return write_note(records, ADD_NOTE_OR "NOTHING", name, value, problem) &&
           records_get_note(records, name, kept, problem);
}

bool records_take_duty(Records *records, const char *name, double seconds, Problem *problem)
{
    return !records->shared ||
           script_run_on_job(
               records, SQL_WRITE,
               "INSERT INTO duties VALUES ({name}, {owner}, {now} + {pause} + {lease}) ON "
               "CONFLICT (name) DO UPDATE SET owner = {owner}, lease_until = "
               "excluded.lease_until WHERE duties.owner = {owner} OR duties.lease_until < "
               "{now} RETURNING name",
               json_pack("{ss sI}", "name", name, "pause", (json_int_t)(seconds * 1000)), NULL,
               problem);
}

void records_resign_duties(Records *records)
{
    if (records->shared)
        script_run(records, SQL_WRITE, "DELETE FROM duties WHERE owner = {owner}", json_object(),
                   NULL, &(Problem){0});
}
