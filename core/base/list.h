/* Comma-separated lists of names, as options give them. Spaces around a name are no part of it. */
#ifndef BASE_LIST_H
#define BASE_LIST_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
    const char *text; /* not terminated */
    size_t length;
} ListItem;

/* Steps from a zeroed item through `list`, which may be NULL; false after the last. */
bool list_next(const char *list, ListItem *item);

#define FOR_ITEMS(item, list) for (ListItem(item) = {0}; list_next((list), &(item));)

/* Also finds a name that itself holds commas. */
bool list_has(const char *list, const char *name);

#endif
