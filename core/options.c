#include "options.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "rules/rules.h"

#define MAX_PINS 256

static const char *const choice_names[CHOICE_COUNT] = {"target", "precision", "verify"};

/* The values of a choice by their index; NULL past the last. */
static const char *choice_value(Choice choice, int index)
{
    static const char *const values[CHOICE_COUNT][4] = {
        [CHOICE_PRECISION] = {"keep", [PRECISION_FP16] = "fp16", [PRECISION_INT8] = "int8"},
        [CHOICE_VERIFY] = {"auto", "require", "off"},
    };
    if (choice == CHOICE_TARGET)
        return index < TARGET_COUNT ? targets[index].name : NULL;
    return values[choice][index];
}

typedef struct {
    char text[512];
} NameList;

static void list_name(NameList *list, const char *name)
{
    size_t length = strlen(list->text);
    snprintf(list->text + length, sizeof list->text - length, "%s%s", length ? ", " : "", name);
}

static OnnxfuseStatus set_choice(OnnxfuseOptions *options, Choice choice, const char *value,
                                 OnnxfuseError *error)
{
    NameList valid = {0};
    for (int i = 0; choice_value(choice, i); i++) {
        if (strcasecmp(value, choice_value(choice, i)) == 0) {
            options->chosen[choice] = i;
            return ONNXFUSE_OK;
        }
        list_name(&valid, choice_value(choice, i));
    }
    return error_set(error, ONNXFUSE_INVALID_OPTION, "unknown %s '%.100s'; the valid values are %s",
                     choice_names[choice], value, valid.text);
}

static int find_rule(const char *name, size_t length)
{
    for (int i = 0; i < RULE_COUNT; i++) {
        if (strlen(all_rules[i]->name) == length &&
            strncasecmp(all_rules[i]->name, name, length) == 0)
            return i;
    }
    return -1;
}

static OnnxfuseStatus add_rules(uint64_t *set, const char *option, const char *names,
                                OnnxfuseError *error)
{
    static const char separators[] = ", ";
    for (names += strspn(names, separators); *names; names += strspn(names, separators)) {
        size_t length = strcspn(names, separators);
        int rule = find_rule(names, length);
        if (rule < 0) {
            NameList valid = {0};
            for (int i = 0; i < RULE_COUNT; i++)
                list_name(&valid, all_rules[i]->name);
            return error_set(error, ONNXFUSE_INVALID_OPTION,
                             "unknown rule '%.*s' in %s; the valid rules are %s",
                             (int)MIN(length, 100), names, option, valid.text);
        }
        *set |= (uint64_t)1 << rule;
        names += length;
    }
    return ONNXFUSE_OK;
}

static OnnxfuseStatus add_pin(OnnxfuseOptions *options, const char *value, OnnxfuseError *error)
{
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
        return error_set(error, ONNXFUSE_MEMORY_LIMIT, "the machine is out of memory");
    memcpy((*link)->name, value, length);
    (*link)->size = size;
    return ONNXFUSE_OK;
}

OnnxfuseOptions *onnxfuse_options_new(void)
{
    return calloc(1, sizeof(OnnxfuseOptions));
}

void onnxfuse_options_free(OnnxfuseOptions *options)
{
    while (options && options->pins) {
        Pin *pin = options->pins;
        options->pins = pin->next;
        free(pin);
    }
    free(options);
}

OnnxfuseStatus onnxfuse_options_set(OnnxfuseOptions *options, const char *name, const char *value,
                                    OnnxfuseError *error)
{
    value = value ? value : "";
    for (Choice choice = 0; choice < CHOICE_COUNT; choice++) {
        if (strcmp(name, choice_names[choice]) == 0)
            return set_choice(options, choice, value, error);
    }
    if (strcmp(name, "disable") == 0)
        return add_rules(&options->disabled, name, value, error);
    if (strcmp(name, "force") == 0)
        return add_rules(&options->forced, name, value, error);
    if (strcmp(name, "dim") == 0)
        return add_pin(options, value, error);
    return error_set(error, ONNXFUSE_INVALID_OPTION,
                     "unknown option '%.100s'; the valid options are target, precision, verify, "
                     "disable, force, dim",
                     name);
}

OnnxfuseStatus onnxfuse_options_check(const OnnxfuseOptions *options, OnnxfuseError *error)
{
    uint64_t both = options->disabled & options->forced;
    if (both)
        return error_set(error, ONNXFUSE_INVALID_OPTION,
                         "the rule '%s' is in both disable and force",
                         all_rules[__builtin_ctzll(both)]->name);
    const Target *target = &targets[options->chosen[CHOICE_TARGET]];
    const char *objection = target->refuses[options->chosen[CHOICE_PRECISION]];
    if (objection)
        return error_set(error, ONNXFUSE_INVALID_OPTION, "precision=%s does not suit target=%s: %s",
                         onnxfuse_options_get(options, "precision"), target->name, objection);
    return ONNXFUSE_OK;
}

const char *onnxfuse_options_get(const OnnxfuseOptions *options, const char *name)
{
    for (Choice choice = 0; choice < CHOICE_COUNT; choice++) {
        if (strcmp(name, choice_names[choice]) == 0)
            return choice_value(choice, options->chosen[choice]);
    }
    return NULL;
}
