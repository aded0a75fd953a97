/* Reading the user's sets of inputs. A list of sets is a JSON array, since it goes to a child. */
#ifndef PIPELINE_SAMPLES_READ_H
#define PIPELINE_SAMPLES_READ_H

#include "api/sample.h"
#include "support/files.h"

enum { MAX_SAMPLE_SETS = 500 }; /* of one model */

/* A .npz file, or a folder with input_0.pb and so on. */
json_t *sample_set_new(const char *path, const char *label);
Path sample_set_path(const json_t *set);

typedef struct {
    OnnxfuseTryFeed try_feed;
    void (*refuse)(void *context, const char *label, const char *cause); /* optional */
    void *context;
    bool wants_one; /* it ends after the first feed that ran */
} SampleReader;

/* Offers each set in turn as a feed of the model `job->input`, or says why it is none. */
void samples_read(const OnnxfuseJob *job, const json_t *sets, SampleReader reader);

/* How well the names and shapes of a set suit a model. `job` gives the limits. */
OnnxfuseFit sample_set_rate(const OnnxfuseJob *job, const json_t *set,
                            const OnnxfuseSignature *signature);

#endif
