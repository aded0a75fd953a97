/* The profiler quotes a node's name without escaping it, so its text is not always JSON. The three
 * fields that are needed are found by what stands before them. */
#include "pipeline/runner/events.h"

#include "support/text.h"

#include <stdlib.h>
#include <string.h>

#define NODE_EVENT "{\"cat\" : \"Node\","
#define LAST_LINE "\n]\n"

enum { LONGEST_NUMBER = 15, LONGEST_OPERATOR = 100 };

typedef struct {
    const char *at, *end;
} Span;

typedef struct {
    int64_t start, duration; /* microseconds */
    Span op;
} Event;

/* What follows the first `mark`; empty if there is none. */
static Span after(Span text, const char *mark)
{
    const char *found = memmem(text.at, (size_t)(text.end - text.at), mark, strlen(mark));

    return (Span){found ? found + strlen(mark) : text.end, text.end};
}

static Span before(Span text, const char *mark)
{
    const char *found = memmem(text.at, (size_t)(text.end - text.at), mark, strlen(mark));

    return (Span){text.at, found ? found : text.end};
}

static int64_t leading_number(Span text)
{
    int64_t number = 0;

    for (int i = 0; i < LONGEST_NUMBER && i < text.end - text.at; i++) {
        if (text.at[i] < '0' || text.at[i] > '9')
            break;
        number = 10 * number + (text.at[i] - '0');
    }
    return number;
}

static Event read_event(Span record)
{
    return (Event){leading_number(after(record, "\"ts\" :")),
                   leading_number(after(record, "\"dur\" :")),
                   before(after(record, "\"op_name\" : \""), "\"")};
}

/* Counts those that took any time, and stores them if `events` is given. */
static size_t read_events(Span text, Event *events)
{
    size_t count = 0;

    for (text = after(text, NODE_EVENT); text.at < text.end; text = after(text, NODE_EVENT)) {
        Event event = read_event(before(text, NODE_EVENT));
        if (!event.duration || event.op.at == event.op.end)
            continue;
        if (events)
            events[count] = event;
        count++;
    }
    return count;
}

/* A node comes before those that it runs. */
static int by_start(const void *first, const void *second)
{
    const Event *a = first, *b = second;

    return a->start != b->start ? (a->start > b->start) - (a->start < b->start)
                                : (a->duration < b->duration) - (a->duration > b->duration);
}

static bool add_event(json_t *sums, const Event *event)
{
    char op[LONGEST_OPERATOR + 1] = "";
    size_t length = (size_t)(event->op.end - event->op.at);

    memcpy(op, event->op.at, length < LONGEST_OPERATOR ? length : LONGEST_OPERATOR);
    json_auto_t *name = text_to_json(op);
    const char *key = json_string_value(name);
    return key && json_object_set_new(sums, key,
                                      json_real(json_number_value(json_object_get(sums, key)) +
                                                (double)event->duration)) == 0;
}

json_t *events_by_operator(const char *text, size_t size)
{
    Span whole = {text, text + size};

    if (size < strlen(LAST_LINE) ||
        memcmp(whole.end - strlen(LAST_LINE), LAST_LINE, strlen(LAST_LINE)) != 0)
        return NULL;

    size_t count = read_events(whole, NULL);
    Event *events = calloc(count + 1, sizeof *events);
    json_auto_t *sums = json_object();
    bool ok = events && sums;
    if (ok)
        qsort(events, read_events(whole, events), sizeof *events, by_start);
    for (size_t i = 0; ok && i < count; i++)
        if (i + 1 == count || events[i + 1].start >= events[i].start + events[i].duration)
            ok = add_event(sums, &events[i]);
    free(events);
    return ok ? json_incref(sums) : NULL;
}
