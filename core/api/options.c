#include "api/options.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "api/deployment.h"
#include "api/internal.h"
#include "base/list.h"
#include "base/text.h"
#include "rules/rules.h"

#define MAX_PINS 256

typedef struct {
    char text[768];
} NameList;

static void list_name(NameList *list, const char *name)
{
    size_t length = strlen(list->text);
    snprintf(list->text + length, sizeof list->text - length, "%s%s", length ? ", " : "", name);
}

static bool item_is(ListItem item, const char *name)
{
    return strlen(name) == item.length && strncasecmp(name, item.text, item.length) == 0;
}

typedef struct {
    const char *kind; /* such as "rule" */
    const char *const *at;
    size_t count;
} KnownNames;

/* Its spelling among `names`; or NULL, with an error that lists them. */
static const char *find_item(ListItem item, KnownNames names, OptionId id, OnnxfuseError *error)
{
    NameList valid = {0};
    for (size_t i = 0; i < names.count; i++) {
        if (item_is(item, names.at[i]))
            return names.at[i];
        list_name(&valid, names.at[i]);
    }
    error_set(error, ONNXFUSE_INVALID_OPTION, "unknown %s '%.*s' in %s; the valid %ss are %s",
              names.kind, (int)MIN(item.length, 100), item.text, option_name(id), names.kind,
              valid.text);
    return NULL;
}

OnnxfuseStatus error_set_memory(OnnxfuseError *error)
{
    return error_set(error, ONNXFUSE_MEMORY_LIMIT, "the machine is out of memory");
}

ChoiceKind option_choice_kind(OptionId id)
{
    ChoiceKind kind = 0;
    while (kind < CHOICE_KIND_COUNT && strcmp(choice_kind_name(kind), option_name(id)) != 0)
        kind++;
    return kind;
}

/* Adds a choice for each item of the list, which must be one of `names`. */
static OnnxfuseStatus choose_among(Plan *plan, OptionId id, const char *list, KnownNames names,
                                   OnnxfuseError *error)
{
    FOR_ITEMS (item, list) {
        const char *name = find_item(item, names, id, error);
        if (!name)
            return error->status;
        if (!plan_add(plan, (Choice){option_choice_kind(id), .subject = name}))
            return error_set_memory(error);
    }
    return ONNXFUSE_OK;
}

static KnownNames rule_names(const char *names[RULE_COUNT])
{
    for (int i = 0; i < RULE_COUNT; i++)
        names[i] = all_rules[i]->name;
    return (KnownNames){"rule", names, RULE_COUNT};
}

static OnnxfuseStatus add_rules(OnnxfuseOptions *options, OptionId id, const char *list,
                                OnnxfuseError *error)
{
    return choose_among(&options->plan, id, list, rule_names((const char *[RULE_COUNT]){0}), error);
}

static OnnxfuseStatus add_avoided(OnnxfuseOptions *options, OptionId id, const char *list,
                                  OnnxfuseError *error)
{
    static const char *const forms[] = {"packed", "interleaved", "skip-bias"};
    return choose_among(&options->plan, id, list, (KnownNames){"form", forms, COUNT_OF(forms)},
                        error);
}

static OnnxfuseStatus add_kept(OnnxfuseOptions *options, OptionId id, const char *list,
                               OnnxfuseError *error)
{
    FOR_ITEMS (item, list) {
        char *name = strndup(item.text, item.length);
        if (name)
            text_make_printable(name); /* as the names in a report are */
        bool added =
            name && plan_add(&options->plan, (Choice){option_choice_kind(id), .subject = name});
        free(name);
        if (!added)
            return error_set_memory(error);
    }
    return ONNXFUSE_OK;
}

static OnnxfuseStatus add_form(OnnxfuseOptions *options, OptionId id, const char *value,
                               OnnxfuseError *error)
{
    char *copy = strdup(value), *group = copy;
    if (!copy)
        return error_set_memory(error);
    text_make_printable(copy);
    const char *given = strsep(&group, ":"), *form = strsep(&group, ":");
    const char *rule = group ? find_item((ListItem){given, strlen(given)},
                                         rule_names((const char *[RULE_COUNT]){0}), id, error)
                             : NULL;
    OnnxfuseStatus status = ONNXFUSE_OK;
    if (!group)
        status = error_set(
            error, ONNXFUSE_INVALID_OPTION,
            "form '%.100s' is not RULE:FORM:GROUP; take it from a report's tuning.options", value);
    else if (!rule)
        status = error->status;
    else if (!plan_add(&options->plan, (Choice){CHOICE_FORM, rule, group, form}))
        status = error_set_memory(error);
    free(copy);
    return status;
}

static OnnxfuseStatus add_names(OnnxfuseOptions *options, OptionId id, const char *names,
                                OnnxfuseError *error)
{
    char *old = options->text[id], *joined;
    if (asprintf(&joined, "%s%s%s", text_or_empty(old), old ? "," : "", names) < 0)
        return error_set_memory(error);
    free(old);
    options->text[id] = joined;
    return ONNXFUSE_OK;
}

static OnnxfuseStatus add_pin(OnnxfuseOptions *options, OptionId id, const char *value,
                              OnnxfuseError *error)
{
    (void)id;
    const char *equals = strrchr(value, '=');
    size_t digits = equals ? strspn(equals + 1, "0123456789") : 0;
    long long size =
        digits && digits <= 10 && !equals[1 + digits] ? strtoll(equals + 1, NULL, 10) : -1;
    if (size < 0 || size > INT32_MAX || equals == value)
        return error_set(error, ONNXFUSE_INVALID_OPTION,
                         "dim '%.100s' is not NAME=SIZE with a size from 0 to %d, such as batch=1",
                         value, INT32_MAX);
    size_t length = (size_t)(equals - value);
    Pin **link = &options->pins;
    for (int count = 1;
         *link && (strncmp((*link)->name, value, length) != 0 || (*link)->name[length]); count++) {
        if (count == MAX_PINS)
            return error_set(error, ONNXFUSE_INVALID_OPTION, "dim is given more than %d times",
                             MAX_PINS);
        link = &(*link)->next;
    }
    if (!*link && !(*link = calloc(1, sizeof(Pin) + length + 1)))
        return error_set_memory(error);
    memcpy((*link)->name, value, length);
    (*link)->size = size;
    return ONNXFUSE_OK;
}

static OnnxfuseStatus add_outputs(OnnxfuseOptions *options, OptionId id, const char *names,
                                  OnnxfuseError *error)
{
    return list_next(names, &(ListItem){0})
               ? add_names(options, id, names, error)
               : error_set(error, ONNXFUSE_INVALID_OPTION, "outputs needs at least one name");
}

static OnnxfuseStatus check_tolerance(const char *value, OnnxfuseError *error)
{
    const double largest = 1e6;
    char *end;
    double tolerance = strtod(value, &end);
    if (end == value || *end || !(tolerance >= 0 && tolerance <= largest))
        return error_set(error, ONNXFUSE_INVALID_OPTION,
                         "tolerance '%.100s' is not a number from 0 to %.0f, such as 0.001", value,
                         largest);
    return ONNXFUSE_OK;
}

static OnnxfuseStatus check_plan(const char *value, OnnxfuseError *error)
{
    return *value ? ONNXFUSE_OK
                  : error_set(error, ONNXFUSE_INVALID_OPTION, "plan needs the name of a file");
}

typedef struct {
    const char *name, *help;
    const char *placeholder; /* for a value that is none of a list of choices */

    /* Each option has one of these three. */
    const char *const *choices; /* the default first, and NULL last */
    OnnxfuseStatus (*check)(const char *value, OnnxfuseError *error);
    OnnxfuseStatus (*add)(OnnxfuseOptions *options, OptionId id, const char *value,
                          OnnxfuseError *error);

    const char *fallback; /* the default of one with a `check` */
    bool outside_plan;
} Option;

static const Option table[OPTION_COUNT] = {
#define ONE_OF_THESE(...)            \
    .choices = (const char *const[]) \
    {                                \
        __VA_ARGS__, NULL            \
    }
#define OPTION(id, key, ...) [OPTION_##id] = {.name = (key), .help = __VA_ARGS__},
#include "request/options.def"
};

static OnnxfuseStatus set_choice(OnnxfuseOptions *options, OptionId id, const char *value,
                                 OnnxfuseError *error)
{
    NameList valid = {0};
    for (int i = 0; table[id].choices[i]; i++) {
        if (strcasecmp(value, table[id].choices[i]) == 0) {
            options->chosen[id] = i;
            return ONNXFUSE_OK;
        }
        list_name(&valid, table[id].choices[i]);
    }
    return error_set(error, ONNXFUSE_INVALID_OPTION, "unknown %s '%.100s'; the valid values are %s",
                     table[id].name, value, valid.text);
}

static OnnxfuseStatus set_text(OnnxfuseOptions *options, OptionId id, const char *value,
                               OnnxfuseError *error)
{
    OnnxfuseStatus status = table[id].check(value, error);
    if (status != ONNXFUSE_OK)
        return status;
    char *copy = strdup(value);
    if (!copy)
        return error_set_memory(error);
    free(options->text[id]);
    options->text[id] = copy;
    return ONNXFUSE_OK;
}

OptionId option_named(const char *name, size_t length)
{
    OptionId id = 0;
    while (id < OPTION_COUNT &&
           (strncmp(name, table[id].name, length) != 0 || table[id].name[length]))
        id++;
    return id;
}

bool option_is_outside_plan(OptionId id)
{
    return table[id].outside_plan;
}

const char *option_name(OptionId id)
{
    return table[id].name;
}

const char *option_value(const OnnxfuseOptions *options, OptionId id)
{
    if (table[id].choices)
        return table[id].choices[options->chosen[id]];
    return options->text[id] ? options->text[id] : table[id].fallback;
}

OnnxfuseOptions *onnxfuse_options_new(void)
{
    return calloc(1, sizeof(OnnxfuseOptions));
}

void onnxfuse_options_free(OnnxfuseOptions *options)
{
    if (!options)
        return;
    while (options->pins) {
        Pin *pin = options->pins;
        options->pins = pin->next;
        free(pin);
    }
    for (OptionId id = 0; id < OPTION_COUNT; id++)
        free(options->text[id]);
    plan_free(&options->plan);
    free(options);
}

OnnxfuseStatus onnxfuse_options_set(OnnxfuseOptions *options, const char *name, const char *value,
                                    OnnxfuseError *error)
{
    OptionId id = option_named(name, strlen(name));
    if (id == OPTION_COUNT) {
        NameList valid = {0};
        for (id = 0; id < OPTION_COUNT; id++)
            list_name(&valid, table[id].name);
        return error_set(error, ONNXFUSE_INVALID_OPTION,
                         "unknown option '%.100s'; the valid options are %s", name, valid.text);
    }
    options->given[id] = true;
    if (table[id].add)
        return table[id].add(options, id, text_or_empty(value), error);
    return (table[id].choices ? set_choice : set_text)(options, id, text_or_empty(value), error);
}

OnnxfuseStatus onnxfuse_options_check(const OnnxfuseOptions *options, OnnxfuseError *error)
{
    for (int i = 0; i < RULE_COUNT; i++) {
        const char *rule = all_rules[i]->name;
        if (plan_has(&options->plan, CHOICE_DISABLE, rule) &&
            plan_has(&options->plan, CHOICE_FORCE, rule))
            return error_set(error, ONNXFUSE_INVALID_OPTION,
                             "the rule '%s' is in both disable and force", rule);
    }
    OptionId search = option_is_set(options, OPTION_TUNE)     ? OPTION_TUNE
                      : option_is_set(options, OPTION_REPAIR) ? OPTION_REPAIR
                                                              : OPTION_CALIBRATE;
    if (option_is_set(options, OPTION_PLAN) && option_is_set(options, search))
        return error_set(error, ONNXFUSE_INVALID_OPTION,
                         "plan repeats an earlier job's choices, and %s=on would search for new "
                         "ones; leave one out",
                         option_name(search));
    bool is_integer = options->chosen[OPTION_PRECISION] == PRECISION_INT8 ||
                      options->chosen[OPTION_PRECISION] == PRECISION_INT4;
    if (option_is_set(options, OPTION_CALIBRATE) && (!is_integer || options->chosen[OPTION_TARGET]))
        return error_set(error, ONNXFUSE_INVALID_OPTION,
                         "calibrate=on needs precision=int8 or int4, and target=cpu");
    if (option_is_set(options, OPTION_PLAN) && !options->given[OPTION_TARGET])
        return deployment_check(options, error); /* the target is the plan's, which is unread */
    const Provider *provider = &providers[options->chosen[OPTION_TARGET]];
    const char *objection = provider->refuses[options->chosen[OPTION_PRECISION]];
    if (objection)
        return error_set(error, ONNXFUSE_INVALID_OPTION, "precision=%s does not suit target=%s: %s",
                         option_value(options, OPTION_PRECISION), provider->name, objection);
    return deployment_check(options, error);
}

const char *onnxfuse_options_get(const OnnxfuseOptions *options, const char *name)
{
    OptionId id = option_named(name, strlen(name));
    return id < OPTION_COUNT ? option_value(options, id) : NULL;
}

const Plan *onnxfuse_options_plan(const OnnxfuseOptions *options)
{
    return &options->plan;
}

static json_t *describe(const Option *option)
{
    json_t *choices = option->choices ? json_array() : NULL;
    int failed = 0;
    for (size_t i = 0; option->choices && option->choices[i]; i++)
        failed |= json_array_append_new(choices, json_string(option->choices[i]));
    json_t *entry = json_pack("{ss ss so* ss* ss* sb}", "name", option->name, "help", option->help,
                              "choices", choices, "placeholder", option->placeholder, "default",
                              option->choices ? option->choices[0] : option->fallback, "repeatable",
                              option->add != NULL);
    if (!failed)
        return entry;
    json_decref(entry);
    return NULL;
}

char *onnxfuse_options_json(void)
{
    json_t *entries = json_array();
    int failed = 0;
    for (OptionId id = 0; id < OPTION_COUNT; id++)
        failed |= json_array_append_new(entries, describe(&table[id]));
    json_t *document = json_pack("{so}", "options", entries);
    char *text = failed ? NULL : text_of_json(document);
    json_decref(document);
    return text;
}
