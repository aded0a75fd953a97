#include "pipeline/runner/webgpu.h"

#include "support/text.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PLUGIN_NAME "libonnxruntime_providers_webgpu.so"

Path webgpu_find_plugin(const char *library)
{
    const char *searched = getenv("LD_LIBRARY_PATH");
    Path own = path_folder(library);
    Path folders = path_format("%s../../onnxruntime_ep_webgpu:%s.:%s", own.text, own.text,
                               searched ? searched : ""),
         plugin;

    for (char *rest = folders.text, *folder; (folder = strsep(&rest, ":"));)
        if (*folder && realpath(PATH("%s/" PLUGIN_NAME, folder), plugin.text))
            return plugin;
    return (Path){""};
}

bool webgpu_allows_software(void)
{
    const char *allowed = getenv("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER");

    return allowed && strcmp(allowed, "1") == 0;
}

/* The part of Vulkan's interface that lists the devices. */
enum { VULKAN_INSTANCE_INFO = 1, MAX_ADAPTERS = 16 };
enum { VULKAN_OTHER, VULKAN_INTEGRATED, VULKAN_DISCRETE, VULKAN_VIRTUAL, VULKAN_CPU };

typedef struct {
    int32_t type;
    const void *unused[7];
} VulkanInstanceInfo;

typedef struct {
    uint32_t versions_and_ids[4];
    int32_t kind;
    char name[256];
    uint64_t limits[128]; /* with room to spare */
} VulkanProperties;

static int preference(int32_t kind)
{
    return kind == VULKAN_DISCRETE ? 3 : kind == VULKAN_INTEGRATED ? 2 : kind != VULKAN_CPU;
}

/* The provider does not tell which adapter it takes. It asks for the fastest: the first discrete
 * GPU, else the first integrated one, and software last. */
static bool find_adapter(Adapter *adapter)
{
    void *vulkan = dlopen("libvulkan.so.1", RTLD_NOW), *instance, *devices[MAX_ADAPTERS];
    if (!vulkan)
        return false;

    int (*create)(const VulkanInstanceInfo *, const void *, void **) =
        dlsym(vulkan, "vkCreateInstance");
    int (*list)(void *, uint32_t *, void **) = dlsym(vulkan, "vkEnumeratePhysicalDevices");
    void (*describe)(void *, VulkanProperties *) = dlsym(vulkan, "vkGetPhysicalDeviceProperties");
    uint32_t count = MAX_ADAPTERS;
    int best = -1;

    if (!create || !list || !describe ||
        create(&(VulkanInstanceInfo){.type = VULKAN_INSTANCE_INFO}, NULL, &instance) != 0 ||
        list(instance, &count, devices) < 0)
        return false;
    for (uint32_t i = 0; i < count; i++) {
        VulkanProperties device;
        describe(devices[i], &device);
        if (preference(device.kind) <= best)
            continue;
        best = preference(device.kind);
        text_copy(adapter->name, sizeof adapter->name, device.name);
        adapter->is_software = device.kind == VULKAN_CPU;
    }
    return best >= 0;
}

static const OrtEpDevice *find_device(Runtime *runtime)
{
    const OrtEpDevice *const *devices;
    size_t count;

    if (!runtime_ok(runtime, runtime->api.GetEpDevices(runtime->env, &devices, &count)))
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (strcmp(runtime->api.EpDevice_EpName(devices[i]), WEBGPU_PROVIDER) == 0)
            return devices[i];
    return NULL;
}

bool webgpu_use(Runtime *runtime, const char *plugin, Adapter *adapter)
{
    const OrtApi *api = &runtime->api;

    if (!*plugin || !api->RegisterExecutionProviderLibrary || !find_adapter(adapter) ||
        (adapter->is_software && !webgpu_allows_software()) ||
        !runtime_ok(runtime, api->RegisterExecutionProviderLibrary(runtime->env, "webgpu", plugin)))
        return false;

    const OrtEpDevice *device = find_device(runtime);
    bool ok = device &&
              runtime_ok(runtime, api->SessionOptionsAppendExecutionProvider_V2(
                                      runtime->options, runtime->env, &device, 1, NULL, NULL, 0));
    runtime->is_serial &= !ok;
    return ok;
}
