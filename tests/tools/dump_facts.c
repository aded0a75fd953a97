/* Prints as JSON what the core infers of each value in a model's main graph:
 *
 *   {"name": {"type": 1, "shape": [polynomial, ...] or null, "contents": [polynomial or null,
 * ...]}}
 *
 * A polynomial is a list of terms, and a term is its coefficient and then its atoms. Under the
 * empty name stand the atoms: {"kind", "operands", "low", "high"}, by their number. */
#include "facts/facts.h"
#include "facts/symbols.h"
#include "io/io.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>

static json_t *polynomial_json(const Sym *sym)
{
    if (!sym)
        return json_null();
    sym = sym_resolve(sym);
    json_t *terms = json_array();
    for (int i = 0; i < sym->n_terms; i++) {
        json_t *term = json_pack("[I]", (json_int_t)sym->terms[i].coefficient);
        for (int k = 0; k < MAX_DEGREE && sym->terms[i].atoms[k]; k++)
            json_array_append_new(term, json_integer(sym->terms[i].atoms[k]));
        json_array_append_new(terms, term);
    }
    return terms;
}

static json_t *polynomials_json(const Sym *const *syms, int count)
{
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(array, polynomial_json(syms[i]));
    return array;
}

static void add_value(json_t *document, const Value *value)
{
    if (!value || !value->name)
        return;
    json_t *shape =
        rank_of(value) < 0 ? json_null() : polynomials_json(value->shape.dim, rank_of(value));
    json_object_set_new(document, value->name,
                        json_pack("{si so so}", "type", value->type, "shape", shape, "contents",
                                  polynomials_json(value->contents, value->n_contents)));
}

static json_t *atoms_json(const Symbols *symbols)
{
    static const char *const kinds[] = {[ATOM_FREE] = "free",
                                        [ATOM_FLOOR_DIV] = "floor_div",
                                        [ATOM_MIN] = "min",
                                        [ATOM_MAX] = "max",
                                        [ATOM_BROADCAST] = "broadcast"};
    json_t *atoms = json_array();
    for (size_t i = 0; i < symbols->atoms.count; i++) {
        const Atom *atom = &symbols->atoms.at[i];
        json_t *high = isfinite(atom->high) ? json_real((double)atom->high) : json_null();
        json_array_append_new(atoms, json_pack("{ss so sf so}", "kind", kinds[atom->kind],
                                               "operands", polynomials_json(atom->operands, 2),
                                               "low", (double)atom->low, "high", high));
    }
    return atoms;
}

static void dump(Job *job, void *document)
{
    Model *model = model_load(job, job->request.input);
    if (model_obstacle(model))
        return;
    model_import(model);
    facts_rebuild(model);
    for (size_t i = 0; i < model->graph->inputs.count; i++)
        add_value(document, model->graph->inputs.at[i]);
    FOR_NODES (node, model->graph) {
        for (int i = 0; i < node->n_outputs; i++)
            add_value(document, node->outputs[i]);
    }
    json_object_set_new(document, "", atoms_json(model->symbols));
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fputs("usage: dump_facts MODEL.onnx\n", stderr);
        return 2;
    }
    OnnxfuseError error;
    json_t *document = json_object();
    if (job_run(&(OnnxfuseJob){.input = argv[1]}, &error, dump, document) == ONNXFUSE_OK)
        json_dumpf(document, stdout, JSON_COMPACT);
    else
        fprintf(stderr, "%s\n", error.detail);
    json_decref(document);
    return error.status != ONNXFUSE_OK;
}
