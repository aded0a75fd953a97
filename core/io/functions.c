#include "io/functions.h"

#include "base/text.h"

static const char *function_key(Job *job, const char *domain, const char *name,
                                const char *overload)
{
    domain = text_or_empty(domain);
    name = text_or_empty(name);
    return job_format(job, "%zu %zu %s%s%s", strlen(domain), strlen(name), domain, name,
                      text_or_empty(overload));
}

void model_import_opset(Model *model, const char *domain, int64_t version)
{
    Onnx__Model *proto = model->proto;
    bool standard = domain_is_standard(domain);
    for (size_t i = 0; i < proto->n_opset_import; i++) {
        job_tick(model->job);
        const char *imported = proto->opset_import[i]->domain;
        if (standard ? domain_is_standard(imported) : text_equal(imported, domain))
            return;
    }
    Onnx__Opset *opset = NEW(model->job, Onnx__Opset);
    onnx__opset__init(opset);
    opset->domain = (char *)text_or_empty(domain);
    opset->has_version = true;
    opset->version = version;
    VEC(Onnx__Opset *)
    imports = {proto->opset_import, proto->n_opset_import, proto->n_opset_import};
    PUSH(model->job, &imports, opset);
    proto->opset_import = imports.at;
    proto->n_opset_import = imports.count;
    if (standard)
        model->opset = version;
}

Functions functions_index(Model *model)
{
    Functions functions = {.model = model};
    for (size_t i = 0; i < model->proto->n_functions; i++) {
        Onnx__Function *function = model->proto->functions[i];
        const char *key =
            function_key(model->job, function->domain, function->name, function->overload);
        *map_text_slot(model->job, &functions.by_name, key) = function;
        for (size_t k = 0; k < function->n_opset_import; k++)
            model_import_opset(model, function->opset_import[k]->domain,
                               function->opset_import[k]->version);
    }
    return functions;
}

const Onnx__Function *functions_find(const Functions *functions, const Onnx__Node *node,
                                     const Call *within)
{
    Job *job = functions->model->job;
    if (!functions->by_name.count)
        return NULL;
    const Onnx__Function *function = map_text_get(
        &functions->by_name, function_key(job, node->domain, node->op_type, node->overload));
    for (; function && within; within = within->caller) {
        if (within->function == function)
            job_fail(job, ONNXFUSE_INVALID_MODEL, "the function '%.200s' calls itself, in a cycle",
                     text_or_empty(function->name));
    }
    return function;
}

static Onnx__Attribute *named(Onnx__Attribute **attributes, size_t count, const char *name)
{
    for (size_t i = 0; i < count; i++) {
        if (text_equal(attributes[i]->name, name))
            return attributes[i];
    }
    return NULL;
}

static Onnx__Attribute *resolve_attribute(Job *job, const Call *call, Onnx__Attribute *attribute)
{
    const char *reference = text_or_empty(attribute->ref_attr_name);
    if (!*reference)
        return attribute;
    Onnx__Attribute *given = named(call->node->attribute, call->node->n_attribute, reference);
    if (!given)
        given =
            named(call->function->attribute_proto, call->function->n_attribute_proto, reference);
    if (!given)
        return NULL;
    given = CLONE(job, given);
    given->name = attribute->name;
    return given;
}

const Onnx__Node *call_resolve(Job *job, const Call *call, const Onnx__Node *node)
{
    if (!call || !node->n_attribute)
        return node;
    Onnx__Node *copy = CLONE(job, node);
    copy->attribute = NEW_ARRAY(job, Onnx__Attribute *, node->n_attribute);
    copy->n_attribute = 0;
    for (size_t i = 0; i < node->n_attribute; i++) {
        Onnx__Attribute *attribute = resolve_attribute(job, call, node->attribute[i]);
        if (attribute)
            copy->attribute[copy->n_attribute++] = attribute;
    }
    return copy;
}
