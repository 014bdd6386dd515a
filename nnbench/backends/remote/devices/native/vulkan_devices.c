/* Finds Vulkan's devices, tells the host what they report, and opens one as the host says. */
#include <stdlib.h>
#include <string.h>

#include "vulkan.h"

enum { MOST_DEVICES = 64, MOST_LINKS = 16, MOST_EXTENSIONS = 32, MOST_FAMILIES = 64 };

struct Vulkan vk;
static Object instance, devices[MOST_DEVICES];
static U32 device_count;
static void* (*vkGetInstanceProcAddr)(Object, const char*);

void check_vulkan(int result, const char* doing) {
    if (result < 0) die("Vulkan error %d while %s", result, doing);
}

static int create_instance(void* library) {
    int (*vkCreateInstance)(const void*, void*, Object*) = require_symbol(library, "vkCreateInstance");
    VkApplicationInfo info = INFO(VkApplicationInfo, .pApplicationName = "nnbench", .apiVersion = VK_API_VERSION_1_2);
    vkGetInstanceProcAddr = require_symbol(library, "vkGetInstanceProcAddr");
    if (vkCreateInstance(&INFO(VkInstanceCreateInfo, .pApplicationInfo = &info), NULL, &instance)) return 0;
#define FIND(result, name, ...) \
    if (!(*(void**)&vk.name = vkGetInstanceProcAddr(instance, #name))) return 0; /* as with Vulkan 1.0 */
    FUNCTIONS(FIND)
    return 1;
}

static void list_devices(void) {
    void* library = open_library((const char* const[]){"libvulkan.so.1", "libvulkan.so", NULL});
    if (!library) {
        refuse(UNAVAILABLE, "the device has no Vulkan loader (%s)", library_error());
        return;
    }
    if (!instance && create_instance(library)) {
        device_count = MOST_DEVICES;
        if (vk.vkEnumeratePhysicalDevices(instance, &device_count, devices) < 0) device_count = 0;
    }
    put_integer(device_count);
}

static Object take_device(void) { return devices[take_integer(0, (int64_t)device_count - 1)]; }

/* Structs cross as they lie here, so the reply begins with the size of a pointer and the alignment of 64 bits. */
static void describe(void) {
    Object device = take_device();
    Chained properties = {0};
    VkPhysicalDeviceMemoryProperties memory = {0};
    VkQueueFamilyProperties families[MOST_FAMILIES];
    U32 count = MOST_FAMILIES;
    vk.vkGetPhysicalDeviceProperties(device, properties.body);
    vk.vkGetPhysicalDeviceMemoryProperties(device, &memory);
    vk.vkGetPhysicalDeviceQueueFamilyProperties(device, &count, families);
    put_integer(sizeof(void*)), put_integer(_Alignof(U64));
    put_bytes(properties.body, sizeof properties.body);
    put_bytes(&memory, sizeof memory);
    put_bytes(families, count * sizeof *families);

    check_vulkan(vk.vkEnumerateDeviceExtensionProperties(device, NULL, &count, NULL), "listing extensions");
    VkExtensionProperties* extensions = zeroed(count, sizeof *extensions);
    check_vulkan(vk.vkEnumerateDeviceExtensionProperties(device, NULL, &count, extensions), "listing extensions");
    for (U32 index = 0; index < count; ++index) put_text(extensions[index].extensionName);
    free(extensions);
}

static void query(void) {
    Object device = take_device();
    int features = (int)take_integer(0, 1);
    Chained link = {.sType = (U32)take_integer(2, INT32_MAX)};
    Chained head = {features ? TYPE_VkPhysicalDeviceFeatures2 : TYPE_VkPhysicalDeviceProperties2, &link};
    (features ? vk.vkGetPhysicalDeviceFeatures2 : vk.vkGetPhysicalDeviceProperties2)(device, &head);
    put_bytes(&link, sizeof link);
}

static void list_matrices(void) {
    Object device = take_device();
    int (*vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)(Object, U32*, VkCooperativeMatrixPropertiesKHR*) =
        vkGetInstanceProcAddr(instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    U32 count = 0;
    if (!vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR) return;
    if (vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(device, &count, NULL) < 0) return;
    VkCooperativeMatrixPropertiesKHR* matrices = zeroed(count, sizeof *matrices);
    for (U32 index = 0; index < count; ++index) matrices[index].sType = TYPE_VkCooperativeMatrixPropertiesKHR;
    check_vulkan(vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR(device, &count, matrices), "listing matrix shapes");
    for (U32 index = 0; index < count; ++index) put_bytes(&matrices[index], sizeof *matrices);
    free(matrices);
}

static const Chained* take_features(void) {
    static Chained links[MOST_LINKS];
    const Chained* last = NULL;
    for (int64_t index = 0, count = take_integer(0, MOST_LINKS); index < count; last = &links[index++]) {
        size_t size;
        links[index] = (Chained){.sType = (U32)take_integer(2, INT32_MAX), .pNext = last};
        const void* body = take_bytes(&size);
        if (size > sizeof links->body) die("malformed request: a struct of features is too long");
        memcpy(links[index].body, body, size);
    }
    return last;
}

static void open_device(void) {
    Object physical = take_device();
    U32 families = 0;
    vk.vkGetPhysicalDeviceQueueFamilyProperties(physical, &families, NULL);
    U32 family = (U32)take_integer(0, (int64_t)families - 1), timed = (U32)take_integer(0, 1);
    const char* extensions[MOST_EXTENSIONS];
    U32 count = (U32)take_integer(0, MOST_EXTENSIONS);
    for (U32 index = 0; index < count; ++index) extensions[index] = take_text();
    VkDeviceQueueCreateInfo queue =
        INFO(VkDeviceQueueCreateInfo, .queueFamilyIndex = family, .queueCount = 1, .pQueuePriorities = &(float){1});
    VkDeviceCreateInfo info =
        INFO(VkDeviceCreateInfo, .pNext = take_features(), .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue,
             .enabledExtensionCount = count, .ppEnabledExtensionNames = extensions);
    open_api(&VULKAN);
    check_vulkan(vk.vkCreateDevice(physical, &info, NULL, &vk.device), "opening the device");
    vk.vkGetDeviceQueue(vk.device, family, 0, &vk.queue);
    vk.vkGetPhysicalDeviceMemoryProperties(physical, &vk.memory);

    VkQueryPoolCreateInfo queries = INFO(VkQueryPoolCreateInfo, .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2);
    VkCommandPoolCreateInfo pool = INFO(VkCommandPoolCreateInfo, .queueFamilyIndex = family);
    check_vulkan(vk.vkCreateCommandPool(vk.device, &pool, NULL, &vk.pool), "making a command pool");
    check_vulkan(vk.vkCreateFence(vk.device, &INFO(VkFenceCreateInfo), NULL, &vk.fence), "making a fence");
    if (timed) check_vulkan(vk.vkCreateQueryPool(vk.device, &queries, NULL, &vk.queries), "making a timer");
    open_staging();
}

const Command VULKAN_COMMANDS[] = {
    {"vulkan devices", list_devices},   {"vulkan describe", describe}, {"vulkan query", query},
    {"vulkan matrices", list_matrices}, {"vulkan open", open_device},  {"vulkan compile", compile_pipeline},
    {0},
};
