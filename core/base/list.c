#include "base/list.h"

#include <string.h>

bool list_next(const char *list, ListItem *item)
{
    const char *rest = item->text ? item->text + item->length : list;
    if (!rest)
        return false;
    rest += strspn(rest, ", ");
    size_t length = strcspn(rest, ",");
    while (length && rest[length - 1] == ' ')
        length--;
    *item = (ListItem){rest, length};
    return length > 0;
}

bool list_has(const char *list, const char *name)
{
    size_t length = strlen(name);
    FOR_ITEMS (item, list) {
        if (strncmp(item.text, name, length) == 0 &&
            strchr(",", item.text[length + strspn(item.text + length, " ")]))
            return true;
    }
    return false;
}
