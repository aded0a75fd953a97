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

/* Those after the surge; 0 if the text is damaged. */
static size_t count_words(const char *text, size_t channels)
{
    size_t count = 0;
    if (strspn(text, MOMENT_DIGITS) != 1)
        return 0;
    for (text++; *text == ' ' && strspn(text + 1, MOMENT_DIGITS) == channels; text += 1 + channels)
        count++;
    return *text || count > 1 + MOST_DIRECTIONS ? 0 : count;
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

Measured measured_read(Job *job, const Choice *choice, size_t channels)
{
    size_t n_words = count_words(choice->form, channels);
    if (!n_words)
        job_fail(job, ONNXFUSE_INVALID_OPTION,
                 "the plan cannot be used: its moments are not those of the %zu channels of "
                 "'%.200s'",
                 channels, choice->subject);
    const char *first_word = strchr(choice->form, ' ') + 1;
    Moments *moments = NEW_ARRAY(job, Moments, channels);
    for (size_t i = 0; i < channels; i++)
        moments[i] = read_channel(first_word + i, channels + 1, n_words - 1);
    return (Measured){feedback_new(job, moments, channels), root_two_to(value_of(*choice->form))};
}

const Measured *measured_for(Match *m, const Matrix *matrix)
{
    Measured *measured = MEMO(m->job, m->job_memo, Measured, matrix->first);
    const Choice *choice = plan_find(m->plan, CHOICE_MOMENTS, matrix->listed->name, NULL);
    if (choice && !measured->feedback)
        *measured = measured_read(m->job, choice, (size_t)matrix->channels);
    return measured;
}
