/* The sizes at which the graph begins to do something else: a sliding window's width, a slice's
 * margin, a table's end, a size that an If tests, and 0 for a first axis that is no batch. */
#include <math.h>
#include <stdlib.h>

#include "facts/infer.h"
#include "facts/symbols.h"
#include "probe/feeds.h"

enum { MOST_MARGINS = 256, LARGEST_MARGIN = 1 << 17, SMALLEST_SHIFT = 8 };
enum { BEYOND = 8 };        /* how far a margin is passed */
enum { RESERVED_ROWS = 2 }; /* some tables of positions start after them */

typedef struct {
    Model *model;
    Demands list;
    Map extents; /* of each value that follows from the sizes alone: how far its numbers go */
} Finder;

static void add(Finder *finder, const Sym *size, int64_t bound, Demand kind)
{
    int64_t fixed;
    kind.a = sym_resolve(size);
    kind.b = sym_int(finder->model->symbols, bound);
    if (!kind.a || sym_to_int(kind.a, &fixed) || bound < 0 || bound > LARGEST_MARGIN)
        return;
    for (const Demand *other = finder->list.at;
         other && other < finder->list.at + finder->list.count; other++) {
        if (other->a == kind.a && other->b == kind.b && other->or_more == kind.or_more)
            return;
    }
    if (finder->list.count < MOST_MARGINS)
        PUSH(finder->model->job, &finder->list, kind);
}

static void pass(Finder *finder, const Sym *size, Number margin)
{
    if (fabsl(margin) <= LARGEST_MARGIN)
        add(finder, size, (int64_t)fabsl(margin) + BEYOND, (Demand){.or_more = true});
}

static void fill(Finder *finder, const Sym *size, int64_t rows)
{
    if (rows >= SMALLEST_SHIFT)
        add(finder, size, rows, (Demand){.or_more = true, .is_luxury = true});
}

/* Slices leave these behind. One that is cut off at a number may be a table, which cannot be
 * passed. */
static void find_in_atoms(Finder *finder)
{
    const Symbols *symbols = finder->model->symbols;
    for (size_t id = 1; id < symbols->atoms.count; id++) {
        Atom atom = symbols->atoms.at[id];
        int64_t bound;
        job_tick(finder->model->job);
        for (int i = 0; (atom.kind == ATOM_MIN || atom.kind == ATOM_MAX) && i < 2; i++) {
            if (!sym_to_int(atom.operands[i], &bound))
                continue;
            pass(finder, atom.operands[!i], (Number)bound);
            fill(finder, atom.operands[!i], atom.kind == ATOM_MIN ? bound : 0);
        }
    }
}

static const Sym *extent_of(const Finder *finder, const Value *value)
{
    int64_t fixed;
    if (!value)
        return NULL;
    const Sym *content = value->n_contents == 1 ? content_of(value, 0) : NULL;
    return content && !sym_to_int(content, &fixed) ? content
                                                   : map_pointer_get(&finder->extents, value);
}

static void find_in_arithmetic(Finder *finder, const Node *node, const Sym *extent)
{
    const Value *output = node->outputs[0];
    bool is_size = static_count(output) >= 0, compares = output->type == DT_BOOL;
    bool marks_places = !is_size && (dtype_is_integer(output->type) || node->op == OP_Min ||
                                     node->op == OP_Clip || node->op == OP_Mod);
    Number number;
    for (int i = 0; (compares || marks_places) && i < node->n_inputs; i++) {
        if (!input_of(node, i) || !uniform_of(input_of(node, i), &number) ||
            !(fabsl(number) >= (compares ? 2 : SMALLEST_SHIFT) && fabsl(number) <= LARGEST_MARGIN))
            continue;
        if (is_size && node->op == OP_Equal)
            add(finder, extent, (int64_t)number, (Demand){0});
        else
            pass(finder, extent, number);
    }
}

/* A running sum of ones, or of a mask, counts places as a Range does. */
static const Sym *counted_extent(const Node *sum)
{
    const Value *terms = input_of(sum, CUMSUM_X);
    Number number;
    Ints axis;
    bool counts = dtype_is_integer(terms->type) || uniform_of(terms, &number);
    return counts && ints_of(input_of(sum, 1), &axis) && axis.count == 1 &&
                   normal_axis(axis.at[0], rank_of(terms)) >= 0
               ? dim_of(terms, (int)axis.at[0])
               : NULL;
}

static const Sym *inherited_extent(const Finder *finder, const Node *node)
{
    const Sym *extent = NULL;
    if (node->op == OP_Range)
        return dim_of(node->outputs[0], 0);
    if (node->op == OP_CumSum)
        return counted_extent(node);
    for (int i = 0; op_has(node->op, ELEMENTWISE | MOVES) && !extent && i < node->n_inputs; i++) {
        if (op_input(node->op, i).role == INPUT_DATA)
            extent = extent_of(finder, input_of(node, i));
    }
    return extent;
}

static void find_in_node(Finder *finder, const Node *node)
{
    const Value *output = output_of(node, 0);
    const Sym *extent = output ? inherited_extent(finder, node) : NULL;
    Number diagonal;
    if (extent && op_has(node->op, ELEMENTWISE))
        find_in_arithmetic(finder, node, extent);
    if (extent && output->type != DT_BOOL)
        *map_pointer_slot(finder->model->job, &finder->extents, output) = (void *)extent;
    if (node->op == OP_Gather && input_of(node, GATHER_DATA)->tensor)
        fill(finder, extent_of(finder, input_of(node, GATHER_INDICES)),
             static_dim(input_of(node, GATHER_DATA), 0) - RESERVED_ROWS);
    if (node->op == OP_Trilu && input_of(node, TRILU_DIAGONAL) &&
        scalar_of(input_of(node, TRILU_DIAGONAL), &diagonal))
        pass(finder, dim_of(input_of(node, TRILU_X), -1), diagonal);
    if (op_has(node->op, ATTENDS) && attr_int(node, "local_window_size", -1) > 0)
        pass(finder, dim_of(input_of(node, 0), 1), (Number)attr_int(node, "local_window_size", 0));
}

static void find_in_graph(Finder *finder, const Graph *graph)
{
    FOR_NODES (node, graph) {
        job_tick(finder->model->job);
        find_in_node(finder, node);
        for (int i = 0; i < node->n_bodies; i++)
            find_in_graph(finder, node->bodies[i]);
    }
}

/* An input that is appended to has no presumption of its own, and may be the only one. */
static void find_empty_axes(Finder *finder)
{
    const ValueList *inputs = &finder->model->graph->inputs;
    Presumptions presumptions = presumptions_of(finder->model->graph);
    bool has_batch = false;
    presumptions_narrow(&presumptions);
    for (size_t i = 0; i < inputs->count; i++)
        has_batch |= !inputs->at[i]->initializer && presumptions.of_input[i] == PRESUMED_BATCH;
    for (size_t i = 0; i < inputs->count; i++) {
        const Sym *rows = dim_of(inputs->at[i], 0);
        if (rows && !sym_presumed_nonzero(rows) &&
            (has_batch || presumptions.of_input[i] == PRESUMED_LENGTH))
            add(finder, rows, 0, (Demand){0});
    }
}

/* Exact sizes, then windows, then tables; the largest of each first, as it passes the others. */
static int64_t urgency(const Demand *margin)
{
    int64_t bound = 0, rank = !margin->or_more ? 2 : !margin->is_luxury;
    sym_to_int(margin->b, &bound);
    return rank * (LARGEST_MARGIN + 1) + bound;
}

static int more_urgent_first(const void *a, const void *b)
{
    return (urgency(a) < urgency(b)) - (urgency(a) > urgency(b));
}

Demands margins_of(Model *model)
{
    Finder finder = {.model = model};
    find_empty_axes(&finder);
    find_in_graph(&finder, model->graph);
    find_in_atoms(&finder);
    if (finder.list.count)
        qsort(finder.list.at, finder.list.count, sizeof *finder.list.at, more_urgent_first);
    return finder.list;
}
