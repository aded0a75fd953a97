/* Raising a model's opset, before any rule runs. */
#ifndef TARGET_OPSET_OPSET_H
#define TARGET_OPSET_OPSET_H

#include "ir/graph.h"

/* Converts each node whose operator is defined otherwise in `opset`. Fails the job, naming the
 * node, where one cannot be converted, and also if the model's own opset is newer. A model that is
 * `for_onnx_runtime` must also keep a kernel for each node. */
void opset_raise(Model *model, int64_t opset, bool for_onnx_runtime);

#endif
