/* ONNX Runtime's WebGPU provider, which is a plug-in on top of Vulkan. */
#ifndef PIPELINE_RUNNER_WEBGPU_H
#define PIPELINE_RUNNER_WEBGPU_H

#include "pipeline/runner/runtime.h"
#include "support/files.h"

#define WEBGPU_PROVIDER "WebGpuExecutionProvider"

typedef struct {
    char name[256];
    bool is_software; /* it computes on the CPU, so its times say nothing of a GPU */
} Adapter;

/* The plug-in's file: in its Python package beside the runtime's, in the library's folder, or on
 * LD_LIBRARY_PATH. Empty where there is none. */
Path webgpu_find_plugin(const char *library);

/* Whether the environment lets the provider take an adapter that computes on the CPU. */
bool webgpu_allows_software(void);

/* For the sessions loaded from now on. False where the plug-in does not load or has no adapter. */
bool webgpu_use(Runtime *runtime, const char *plugin, Adapter *adapter);

#endif
