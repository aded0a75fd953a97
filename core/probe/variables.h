/* The free input dimensions, as variables.c finds them and sizes.c gives them numbers. */
#ifndef PROBE_VARIABLES_H
#define PROBE_VARIABLES_H

#include "facts/symbols.h"
#include "probe/feeds.h"

/* What such models usually get. */
enum { CLASSIFIED_SIDE = 224, MAPPED_SIDE = 480, LINE_WIDTH = 320, FRAMES = 400 };
enum { SENTENCE_SAMPLES = 48000, CHUNK_SAMPLES = 576 };

typedef enum { AXIS_BATCH, AXIS_PAST, AXIS_LENGTH, AXIS_SIDE } AxisKind;

typedef struct {
    uint32_t atom;
    AxisKind kind;
    bool is_new; /* the length of the new tokens */
    bool is_fixed;
    int64_t fixed;
    SignalKind signal;
    int64_t unit;  /* the input's size is this many times the atom */
    int64_t usual; /* of a signal's axis */
} Variable;

typedef struct {
    double value; /* NAN where unknown */
    uint64_t stamp;
    bool is_variable;
} Cell;

struct Sizes {
    Symbols *symbols;
    VEC(Variable) variables;
    Demands demands;
    WantedSizes wanted;
    const Graph *graph;
    Cell *cells; /* by atom */
    size_t n_cells;
    uint64_t stamp, steps;
};

/* NULL if there is none. */
const Variable *first_variable(const Sizes *sizes, AxisKind kind);

#endif
