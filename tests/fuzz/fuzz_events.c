/* Any bytes as what the profiler wrote, which quotes a model's names as they are. */
#include "pipeline/runner/events.h"
#include "tests/fuzz/harness.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    json_auto_t *sums = events_by_operator((const char *)data, size);
    for (void *at = json_object_iter(sums); at; at = json_object_iter_next(sums, at))
        if (json_real_value(json_object_iter_value(at)) <= 0)
            abort();
    return 0;
}
