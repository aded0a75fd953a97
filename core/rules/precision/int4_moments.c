#include "rules/precision/int4_moments.h"

#include <math.h>

#include "request/calibration.h"

_Static_assert(MOST_DIRECTIONS <= FEEDBACK_DIRECTIONS, "a plan's directions must all fit");

static int value_of(char digit)
{
    return (int)(strchr(MOMENT_DIGITS, digit) - MOMENT_DIGITS);
}

/* Without pow, whose last bit depends on the C library. */
static double root_two_to(int power)
{
    return ldexp(power % 2 ? M_SQRT2 : 1, power / 2);
}

/* 0 if the text is damaged. */
static size_t count_words(const char *text, size_t channels)
{
    for (size_t count = 1; count <= 1 + MOST_DIRECTIONS; count++, text += channels + 1) {
        if (strspn(text, MOMENT_DIGITS) != channels)
            return 0;
        if (text[channels] != ' ')
            return text[channels] ? 0 : count;
    }
    return 0;
}

/* `digits` are the channel's in the first word. */
static Moments read_channel(const char *digits, size_t stride, size_t n_directions)
{
    double square = root_two_to(value_of(*digits)) / root_two_to(HIGHEST_DIGIT);
    Moments moments = {.square = (float)square};
    for (size_t k = 0; k < n_directions; k++) {
        int steps = value_of(digits[(1 + k) * stride]) - UNCORRELATED;
        moments.shared[k] = (float)(sqrt(square) * steps / UNCORRELATED);
    }
    return moments;
}

const Feedback *feedback_read(Job *job, const Choice *choice, size_t channels)
{
    size_t n_words = count_words(choice->form, channels);
    if (!n_words)
        job_fail(job, ONNXFUSE_INVALID_OPTION,
                 "the plan cannot be used: its moments are not those of the %zu channels of "
                 "'%.200s'",
                 channels, choice->subject);
    Moments *moments = NEW_ARRAY(job, Moments, channels);
    for (size_t i = 0; i < channels; i++)
        moments[i] = read_channel(choice->form + i, channels + 1, n_words - 1);
    return feedback_new(job, moments, channels);
}

const Feedback *planned_feedback(Match *m, const Matrix *matrix)
{
    typedef const Feedback *PlannedFeedback;
    PlannedFeedback *known = MEMO(m->job, m->job_memo, PlannedFeedback, matrix->first);
    const Choice *choice = plan_find(m->plan, CHOICE_MOMENTS, matrix->listed->name, NULL);
    if (choice && !*known)
        *known = feedback_read(m->job, choice, (size_t)matrix->channels);
    return *known;
}

double planned_surge(const Match *m, const Matrix *matrix)
{
    const Choice *choice = plan_find(m->plan, CHOICE_SURGE, matrix->listed->name, NULL);
    if (choice && count_words(choice->form, 1) != 1)
        job_fail(m->job, ONNXFUSE_INVALID_OPTION,
                 "the plan cannot be used: its surge of '%.200s' is not one digit",
                 choice->subject);
    return choice ? root_two_to(value_of(*choice->form)) : 0;
}
