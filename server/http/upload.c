/* POST /optimize and POST /jobs: the body streams into a new job's folder. */
#include "pipeline/options.h"
#include "server/http/download.h"
#include "server/http/form.h"
#include "server/http/routes.h"
#include "server/jobs/access.h"
#include "server/jobs/admission.h"
#include "server/jobs/expiry.h"
#include "server/upload/unpack.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    COPIES_ON_DISK = 3, /* of an upload: itself, its unpacked files and its result */
    ROOM_STEP = 1 << 20 /* also what a job needs besides, for its record */
};

typedef struct {
    Job job;
    bool reserved; /* until the job is submitted */
    bool sends_result;
    uint64_t room_made; /* for a body of this size */
    Intake intake;
    Form *form; /* NULL for a raw body */
} Upload;

static bool begin_file(void *intake, const char *filename, Problem *problem)
{
    return intake_begin(intake, filename, 0, problem);
}

static bool write_file(void *intake, const void *data, size_t size, Problem *problem)
{
    return intake_write(intake, data, size, problem);
}

static void make_room(Request *request, Upload *upload, uint64_t size)
{
    upload->room_made = size + ROOM_STEP;
    expiry_make_room(request->jobs, request->declared_size, COPIES_ON_DISK * size + ROOM_STEP);
}

static bool check_free_space(Request *request, Upload *upload)
{
    make_room(request, upload, request->declared_size);

    uint64_t room = data_dir_free_bytes(&request->jobs->data_dir);
    return request->declared_size <= room ||
           FAIL(&request->problem, PROBLEM_DISK_FULL,
                "the upload has %s, and the disk has only %s free; delete jobs, or add space",
                text_size(request->declared_size).text, text_size(room).text);
}

static bool open_body(Request *request, Upload *upload)
{
    static const char form_type[] = MHD_HTTP_POST_ENCODING_MULTIPART_FORMDATA;
    const char *type = request_header(request, MHD_HTTP_HEADER_CONTENT_TYPE);

    if (!type || strncasecmp(type, form_type, strlen(form_type)) != 0)
        return intake_begin(&upload->intake, UNNAMED_MODEL, request->declared_size,
                            &request->problem);
    upload->form =
        form_new(type, (FormSink){begin_file, write_file, &upload->intake}, &request->problem);
    return upload->form != NULL;
}

static bool begin_upload(Request *request, bool attached)
{
    Problem *problem = &request->problem;
    Upload *upload = request->state = calloc(1, sizeof *upload);
    if (!upload)
        return FAIL_MEMORY(problem);

    bool ok = job_init(&upload->job, json_pack("{ss}", "type", "upload"), problem);
    upload->job.attached = attached;
    intake_init(&upload->intake, request->settings,
                job_path(request->settings, upload->job.id, JOB_UPLOAD).text);
    upload->intake.will_be_synced = !attached && !request->jobs->shared;
    if (!ok || !request_query(request, upload->job.options) ||
        !options_check(upload->job.options, problem) || !check_free_space(request, upload))
        return false;
    upload->reserved = jobs_reserve(request->jobs, &upload->job, &request->hold, problem);
    return upload->reserved && open_body(request, upload);
}

bool begin_optimize(Request *request)
{
    return begin_upload(request, true);
}

bool begin_submit(Request *request)
{
    return begin_upload(request, false);
}

bool receive_upload(Request *request, const char *data, size_t size)
{
    Upload *upload = request->state;

    if (request->received_size > upload->room_made) /* a chunked body, of no declared size */
        make_room(request, upload, request->received_size + request->received_size / 8);
    if (!upload->form)
        return intake_write(&upload->intake, data, size, &request->problem);
    return form_receive(upload->form, data, size, &request->problem);
}

void end_upload(Request *request)
{
    Upload *upload = request->state;

    free(upload->form);
    intake_end(&upload->intake, NULL);
    if (upload->reserved)
        jobs_abandon(request->jobs, upload->job.id, &request->hold);
    if (request->delivered && upload->sends_result)
        expiry_note_delivery(request->jobs, upload->job.id);
    if (request->problem.code == PROBLEM_DISK_FULL && (upload->reserved || *request->job.text))
        expiry_make_room(request->jobs, 0, UINT64_MAX); /* it needed more than its size told */
    job_clear(&upload->job);
    free(upload);
}

static bool submit(Request *request, Upload *upload)
{
    if (upload->form && !form_finish(upload->form, &request->problem))
        return false;
    if (!intake_end(&upload->intake, &request->problem) ||
        !jobs_submit(request->jobs, &upload->job, &request->hold, &request->problem))
        return false;
    upload->reserved = false;
    request->job = upload->job.id;
    reply_header(request, "Onnxfuse-Job", "%s", request->job.text);
    return true;
}

bool answer_submit(Request *request)
{
    Upload *upload = request->state;

    return submit(request, upload) && reply_accepted(request, &upload->job);
}

static bool await_outcome(Request *request, Job *job)
{
    Problem *problem = &request->problem;

    if (!jobs_wait(request->jobs, &request->hold, request_socket(request), INFINITY, job, problem))
        return problem->code == PROBLEM_NOT_FOUND &&
               FAIL(problem, PROBLEM_CANCELLED, "the job was deleted");
    if (request->jobs->stopped && job->state != JOB_SUCCEEDED && job->state != JOB_FAILED)
        return FAIL(problem, PROBLEM_DRAINING,
                    "the daemon shut down before the job was done; send it again");
    return require_success(request, job);
}

static bool reply_optimized(Request *request, Upload *upload, const Job *job)
{
    const char *type =
        request_choose_type(request, (const char *[]){MEDIA_MODEL, MEDIA_JSON, MEDIA_TAR, NULL});
    const char *id = job->id.text;

    reply_header(request, "Onnxfuse-Summary", "%s", job->summary);
    reply_header(request, MHD_HTTP_HEADER_LINK, "</jobs/%s/report>; rel=\"describedby\"", id);
    if (strcmp(type, MEDIA_JSON) == 0)
        return reply_json(request, MHD_HTTP_OK, job_to_json(job, request->settings));

    bool as_tar = strcmp(type, MEDIA_TAR) == 0 || !job->file;
    if (as_tar || !job_has_data_file(job, request->settings)) {
        upload->sends_result = reply_result(request, job, as_tar, NULL);
        return upload->sends_result;
    }

    reply_header(request, MHD_HTTP_HEADER_LINK, "</jobs/%s/model>; rel=\"alternate\"; type=\"%s\"",
                 id, MEDIA_TAR);
    return FAIL(&request->problem, PROBLEM_TAR_REQUIRED,
                "the result is a model and a data file, being over 2 GiB or made with "
                "storage=external; fetch both as a tar from /jobs/%s/model",
                id);
}

bool answer_optimize(Request *request)
{
    Job job = {0};
    bool ok = submit(request, request->state) && await_outcome(request, &job) &&
              reply_optimized(request, request->state, &job);

    job_clear(&job);
    return ok;
}
