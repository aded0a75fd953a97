/* The cost model: how long work takes, by the rates of costs.def.
 *
 * A result must suit every class of processor that its target may run on, and every size that its
 * shapes leave open. So a cost is a time for each class at each of a few usual sizes, and a choice
 * is judged by the worst of them. Starting a node is not counted. */
#ifndef TARGET_COST_H
#define TARGET_COST_H

#include "target/target.h"
#include "target/work.h"

enum {
#define PROCESSOR(class, hardware, machine) CLASS_##class,
#include "target/cost_rows.def"
    CLASS_COUNT
};

#define USUAL_SIZE_COUNT 4

typedef struct {
    double nanoseconds[CLASS_COUNT][USUAL_SIZE_COUNT];
} Cost;

#define FOR_CELLS(class, size)                             \
    for (int(class) = 0; (class) < CLASS_COUNT; (class)++) \
        for (int(size) = 0; (size) < USUAL_SIZE_COUNT; (size)++)

/* Whether the table has a class of the target's hardware. If not, every cost is level with every
 * other, and no tradeoff pays. */
bool target_has_rates(const Target *target);

/* With its bodies. An If counts as its slower branch. */
Cost node_cost(const Node *node);
Cost graph_cost(const Graph *graph);

/* For work that is the same at every size. */
Cost work_cost(Work work);

/* For work that is done once for each element of this shape. */
Cost repeated_cost(Shape repeats, Work work);

/* a + factor * b */
Cost cost_plus(Cost a, double factor, Cost b);

/* What the kernel saves of work that takes `parts` without it. */
Cost kernel_saving(Kernel kernel, Cost parts);

/* The time of `other` over that of `cost`, where that is lowest. */
double least_speedup(const Target *target, const Cost *cost, const Cost *other);

/* The same, but a loss of less time than it takes to start a node is none. */
double least_felt_speedup(const Target *target, Cost cost, const Cost *other);

/* One figure to show: the geometric mean over the classes and the sizes. 0 without rates. */
double typical_seconds(const Target *target, const Cost *cost);

/* For a hint: what sparing `saving` would do to `whole` at REPORTED_SIZES, on the class where that
 * is least. 0 without rates, and for a run so short that starting its nodes would count. */
double estimated_speedup(const Target *target, Cost whole, Cost saving);

/* False only for a clear loss. */
bool speedup_pays(double speedup);

/* Over its parts, on the class where that is lowest. 1 for runtimes other than ONNX Runtime. */
double kernel_speedup(const Target *target, Kernel kernel);

static inline bool kernel_pays(const Target *target, Kernel kernel)
{
    return speedup_pays(kernel_speedup(target, kernel));
}

/* A rewrite that gains on some inputs, such as padded ones, and costs a little on the others. */
typedef struct {
    Cost whole;    /* the work that the overhead is weighed against */
    Cost overhead; /* on every input */
    Cost saving;   /* on an input that just suits it */
} Tradeoff;

/* The largest share of the whole that the overhead is. */
double tradeoff_burden(const Target *target, const Tradeoff *tradeoff);

/* Whether each class can bear the overhead at all sizes, and gains at some. */
bool tradeoff_pays(const Target *target, const Tradeoff *tradeoff);

/* Sizes from which a choice pays that is too fine for the rates to settle. */
enum {
#define BREAK_EVEN(name, size, source) BREAK_EVEN_##name = (size),
#include "target/cost_rows.def"
};

#endif
