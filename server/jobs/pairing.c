#include "server/jobs/pairing.h"

#include "server/jobs/blobs/s3_address.h"

#include <string.h>

#define NOTE "object_store"

/* `job` is left empty where there is none. */
static bool find_latest_result(Records *records, Job *job, Problem *problem)
{
    JobQuery query = {
        .listing = LIST_NEWEST_FIRST, .limit = 1, .state = job_state_name(JOB_SUCCEEDED)};
    JobList found;
    bool ok = records_list(records, &query, &found, problem) &&
              (found.count == 0 || records_get(records, found.jobs[0].id, job, problem));

    job_list_free(&found);
    return ok;
}

static bool read_result(Blobs *blobs, const Job *job, Problem *problem)
{
    Reader *reader = blobs->open_result(blobs, job, problem);
    bool ok = reader && (reader->manifest.files.total_size == 0 ||
                         reader_read(reader, 0, &(char){0}, 1, problem));

    reader_close(reader);
    return ok;
}

static bool fail_other_store(const json_t *known, const json_t *ours, Problem *problem)
{
    return FAIL(problem, PROBLEM_INVALID_OPTION,
                "this database keeps its jobs' files in %.200s at %.150s, not in %.200s at %.150s; "
                "correct object_store or s3_endpoint, or copy the files there. To do without "
                "them, run DELETE FROM notes WHERE name = '" NOTE "' in the database",
                text_member(known, "name"), text_member(known, "url"), text_member(ours, "name"),
                text_member(ours, "url"));
}

/* With no result to look for, the same bucket and prefix at another URL pass for the same store. */
static bool check_move(Records *records, Blobs *blobs, const json_t *known, const json_t *ours,
                       Problem *problem)
{
    Job latest = {0};
    bool ok = find_latest_result(records, &latest, problem);

    if (ok && *latest.id.text)
        ok = read_result(blobs, &latest, problem) ||
             (problem->code == PROBLEM_IO_ERROR && fail_other_store(known, ours, problem));
    else if (ok)
        ok = strcmp(text_member(known, "name"), text_member(ours, "name")) == 0 ||
             fail_other_store(known, ours, problem);
    job_clear(&latest);
    return ok;
}

bool pairing_check(const Settings *settings, Records *records, Blobs *blobs, Problem *problem)
{
    S3Address address;

    if (!s3_locate(settings, &address, problem))
        return false;

    json_auto_t *ours = json_pack("{ss++ so}", "name", address.bucket.text, "/",
                                  address.prefix.text, "url", text_to_json(address.url.text));
    json_auto_t *known = NULL;
    return records_set_note_once(records, NOTE, ours, &known, problem) &&
           (json_equal(known, ours) || (check_move(records, blobs, known, ours, problem) &&
                                        records_set_note(records, NOTE, ours, problem)));
}
