/* The inputs of one run, of which an earlier model of a chain or a prompt gives some. */
#ifndef PROBE_STEPS_H
#define PROBE_STEPS_H

#include "probe/feeds.h"

typedef struct {
    const OnnxfuseTensor *given;
    size_t n_given;
    bool is_later;
    bool is_prompt;  /* no feed is made unless the given inputs imply all the others */
    bool needs_mask; /* of a prompt: its mask is not implied, as it may have been misspelled */
} StepRequest;

void offer_step(Job *job, const StepRequest *step, OnnxfuseTryFeed try_feed, void *context);

#endif
