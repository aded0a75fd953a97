#include "request/shared_data.h"

#include <stdlib.h>

void shared_data_free(SharedData *shared)
{
    for (size_t i = 0; i < shared->count; i++)
        free(shared->at[i].origin);
    free(shared->at);
    *shared = (SharedData){0};
}
