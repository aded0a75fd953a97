#include "target/cost.h"

#include <math.h>

#define LEVEL_SPEEDUP 0.93 /* the lowest of many measurements lies this far under 1 by noise */
#define BEARABLE_BURDEN 0.03
#define SHORTEST_ESTIMATED 1e6 /* nanoseconds */
#define REPORTED_SIZE 1        /* of usual_sizes */

static const UsualSizes usual_sizes[USUAL_SIZE_COUNT] = {
    {.batch = 1, .length = 16},
    {.batch = 1, .length = 128},
    {.batch = 8, .length = 128},
    {.batch = 1, .length = 512},
};

static const Hardware hardware_of[CLASS_COUNT] = {
#define PROCESSOR(class, hardware, machine) [CLASS_##class] = HARDWARE_##hardware,
#include "target/cost_rows.def"
};

static const double rates[CLASS_COUNT][UNIT_COUNT] = {
#define RATE(class, unit, nanoseconds, source) [CLASS_##class][UNIT_##unit] = (nanoseconds),
#include "target/cost_rows.def"
};

static const double speeds[CLASS_COUNT][KERNEL_COUNT] = {
#define SPEED(class, kernel, speed, source) [CLASS_##class][KERNEL_##kernel] = (speed),
#include "target/cost_rows.def"
};

static bool runs_on(const Target *target, int class)
{
    return hardware_of[class] == target->provider->hardware;
}

bool target_has_rates(const Target *target)
{
    bool has = false;
    for (int class = 0; class < CLASS_COUNT; class ++)
        has |= runs_on(target, class);
    return has;
}

/* A kernel that the table lacks is as fast as its parts. */
static double speed_of(int class, Kernel kernel)
{
    return speeds[class][kernel] > 0 ? speeds[class][kernel] : 1;
}

static double time_of(const Work *work, int class)
{
    double nanoseconds = 0;
    for (Unit unit = 0; unit < UNIT_COUNT; unit++)
        nanoseconds += work->of[unit] * rates[class][unit];
    return nanoseconds / speed_of(class, work->kernel);
}

static void add_node(const Node *node, UsualSizes *sizes, double times[CLASS_COUNT])
{
    double slowest[CLASS_COUNT] = {0};
    for (int i = 0; i < node->n_bodies; i++) {
        double body[CLASS_COUNT] = {0};
        FOR_NODES (inner, node->bodies[i])
            add_node(inner, sizes, body);
        for (int class = 0; class < CLASS_COUNT; class ++)
            slowest[class] = fmax(slowest[class], body_runs(node, sizes) * body[class]);
    }
    Work work = node_work(node, sizes);
    for (int class = 0; class < CLASS_COUNT; class ++)
        times[class] += time_of(&work, class) + slowest[class];
}

static Cost span_cost(const Node *first, const Node *end)
{
    Cost cost = {0};
    for (int size = 0; size < USUAL_SIZE_COUNT; size++) {
        UsualSizes sizes = usual_sizes[size];
        double times[CLASS_COUNT] = {0};
        for (const Node *node = first; node != end; node = node->next)
            add_node(node, &sizes, times);
        for (int class = 0; class < CLASS_COUNT; class ++)
            cost.nanoseconds[class][size] = times[class];
    }
    return cost;
}

Cost node_cost(const Node *node)
{
    return span_cost(node, node->next);
}

Cost graph_cost(const Graph *graph)
{
    return span_cost(graph->first, graph->exit);
}

Cost work_cost(Work work)
{
    Cost cost;
    FOR_CELLS (class, size)
        cost.nanoseconds[class][size] = time_of(&work, class);
    return cost;
}

Cost repeated_cost(Shape repeats, Work work)
{
    Cost cost = work_cost(work);
    for (int size = 0; size < USUAL_SIZE_COUNT; size++) {
        UsualSizes sizes = usual_sizes[size];
        double count = usual_count(&sizes, &(Value){.shape = repeats});
        for (int class = 0; class < CLASS_COUNT; class ++)
            cost.nanoseconds[class][size] *= count;
    }
    return cost;
}

Cost cost_plus(Cost a, double factor, Cost b)
{
    FOR_CELLS (class, size)
        a.nanoseconds[class][size] += factor * b.nanoseconds[class][size];
    return a;
}

Cost kernel_saving(Kernel kernel, Cost parts)
{
    FOR_CELLS (class, size)
        parts.nanoseconds[class][size] *= 1 - 1 / speed_of(class, kernel);
    return parts;
}

double least_speedup(const Target *target, const Cost *cost, const Cost *other)
{
    double least = INFINITY;
    FOR_CELLS (class, size) {
        if (runs_on(target, class) && cost->nanoseconds[class][size] > 0)
            least = fmin(least, other->nanoseconds[class][size] / cost->nanoseconds[class][size]);
    }
    return isinf(least) ? 1 : least;
}

double least_felt_speedup(const Target *target, Cost cost, const Cost *other)
{
    FOR_CELLS (class, size) {
        double *own = &cost.nanoseconds[class][size], rival = other->nanoseconds[class][size];
        if (*own - rival < BREAK_EVEN_FELT_NANOSECONDS)
            *own = fmin(*own, rival);
    }
    return least_speedup(target, &cost, other);
}

double typical_seconds(const Target *target, const Cost *cost)
{
    double logarithms = 0, count = 0;
    FOR_CELLS (class, size) {
        if (runs_on(target, class) && cost->nanoseconds[class][size] > 0) {
            logarithms += log(cost->nanoseconds[class][size]);
            count++;
        }
    }
    return count > 0 ? 1e-9 * exp(logarithms / count) : 0;
}

double estimated_speedup(const Target *target, Cost whole, Cost saving)
{
    double least = INFINITY;
    for (int class = 0; class < CLASS_COUNT; class ++) {
        double before = whole.nanoseconds[class][REPORTED_SIZE];
        double after = before - saving.nanoseconds[class][REPORTED_SIZE];
        if (runs_on(target, class))
            least = fmin(least, before >= SHORTEST_ESTIMATED && after > 0 ? before / after : 0);
    }
    return isinf(least) ? 0 : least;
}

bool speedup_pays(double speedup)
{
    return speedup >= LEVEL_SPEEDUP;
}

double kernel_speedup(const Target *target, Kernel kernel)
{
    double least = INFINITY;
    for (int class = 0; class < CLASS_COUNT; class ++)
        least = runs_on(target, class) ? fmin(least, speed_of(class, kernel)) : least;
    return isinf(least) || target->provider->is_standard ? 1 : least;
}

double tradeoff_burden(const Target *target, const Tradeoff *tradeoff)
{
    return 1 / least_speedup(target, &tradeoff->overhead, &tradeoff->whole);
}

static bool ever_gains(const Tradeoff *tradeoff, int class)
{
    bool gains = false;
    for (int size = 0; size < USUAL_SIZE_COUNT; size++)
        gains |=
            tradeoff->saving.nanoseconds[class][size] > tradeoff->overhead.nanoseconds[class][size];
    return gains;
}

bool tradeoff_pays(const Target *target, const Tradeoff *tradeoff)
{
    bool pays = target_has_rates(target) && tradeoff_burden(target, tradeoff) <= BEARABLE_BURDEN;
    for (int class = 0; class < CLASS_COUNT; class ++)
        pays &= !runs_on(target, class) || ever_gains(tradeoff, class);
    return pays;
}
