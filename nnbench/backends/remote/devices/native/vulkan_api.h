/* As much of Vulkan's binary interface as the agent uses, so that it builds with no SDK. */
#ifndef NNBENCH_VULKAN_API_H
#define NNBENCH_VULKAN_API_H

#include <stddef.h>
#include <stdint.h>

typedef uint32_t U32;
typedef uint64_t U64;
typedef void* Owner; /* an instance, a device, a queue or a command buffer */
typedef U64 Handle;  /* any other object */

/* Every struct that is passed to a function begins with these. */
#define LINK U32 type; const void* next

/* Each is named as in the specification, less its "Vk", and is followed by the number of its type. */
#define STRUCTS(S)                                                                                                  \
    S(ApplicationInfo, 0, const char* name; U32 version; const char* engine; U32 engine_version, api_version)       \
    S(InstanceCreateInfo, 1, U32 flags; const void* application; U32 layer_count; const void* layers;               \
      U32 extension_count; const void* extensions)                                                                  \
    S(DeviceQueueCreateInfo, 2, U32 flags, family, count; const float* priorities)                                  \
    S(DeviceCreateInfo, 3, U32 flags, queue_count; const void* queues; U32 layer_count; const void* layers;         \
      U32 extension_count; const char* const* extensions; const void* features)                                     \
    S(SubmitInfo, 4, U32 wait_count; const void *waits, *stages; U32 count; const Owner* commands;                  \
      U32 signal_count; const void* signals)                                                                        \
    S(MemoryAllocateInfo, 5, U64 size; U32 memory_type)                                                             \
    S(FenceCreateInfo, 8, U32 flags)                                                                                \
    S(QueryPoolCreateInfo, 11, U32 flags, query_type, count, statistics)                                            \
    S(BufferCreateInfo, 12, U32 flags; U64 size; U32 usage, sharing, family_count; const void* families)            \
    S(ShaderModuleCreateInfo, 16, U32 flags; size_t size; const void* code)                                         \
    S(PipelineShaderStageCreateInfo, 18, U32 flags, stage; Handle module; const char* entry; const void* constants) \
    S(ComputePipelineCreateInfo, 29, U32 flags; PipelineShaderStageCreateInfo stage; Handle layout, base;           \
      int32_t base_index)                                                                                           \
    S(PipelineLayoutCreateInfo, 30, U32 flags, set_count; const Handle* sets; U32 range_count; const void* ranges)  \
    S(DescriptorSetLayoutCreateInfo, 32, U32 flags, count; const void* bindings)                                    \
    S(DescriptorPoolCreateInfo, 33, U32 flags, most_sets, size_count; const void* sizes)                            \
    S(DescriptorSetAllocateInfo, 34, Handle pool; U32 count; const Handle* layouts)                                 \
    S(WriteDescriptorSet, 35, Handle set; U32 binding, element, count, descriptor_type;                             \
      const void *images, *buffers, *views)                                                                         \
    S(CommandPoolCreateInfo, 39, U32 flags, family)                                                                 \
    S(CommandBufferAllocateInfo, 40, Handle pool; U32 level, count)                                                 \
    S(CommandBufferBeginInfo, 42, U32 flags; const void* inheritance)                                               \
    S(MemoryBarrier, 46, U32 written, accessed)

#define DEFINE_STRUCT(name, number, ...)        \
    typedef struct { LINK; __VA_ARGS__; } name; \
    enum { TYPE_##name = number };
STRUCTS(DEFINE_STRUCT)
#define INFO(name, ...) ((name){.type = TYPE_##name, __VA_ARGS__})

/* Any such struct, whose members the host reads and writes. */
typedef struct { LINK; U64 body[512]; } Chained;
enum { TYPE_FEATURES_2 = 1000059000, TYPE_PROPERTIES_2 = 1000059001, TYPE_COOPERATIVE_MATRIX = 1000506001 };

typedef struct { LINK; U32 body[9]; } CooperativeMatrixPropertiesKHR;
typedef struct { char name[256]; U32 version; } ExtensionProperties;
typedef struct { U32 flags, count, timestamp_bits, granularity[3]; } QueueFamilyProperties;
typedef struct { U32 type_count; struct { U32 flags, heap; } types[32]; U32 heap_count; U64 heaps[16][2]; }
    PhysicalDeviceMemoryProperties;
typedef struct { U64 size, alignment; U32 memory_types; } MemoryRequirements;
typedef struct { U32 binding, descriptor_type, count, stages; const void* samplers; } DescriptorSetLayoutBinding;
typedef struct { U32 stages, offset, size; } PushConstantRange;
typedef struct { U32 descriptor_type, count; } DescriptorPoolSize;
typedef struct { Handle buffer; U64 offset, size; } DescriptorBufferInfo;
typedef struct { U64 from, to, size; } BufferCopy;

enum {
    API_VERSION_1_2 = 1 << 22 | 2 << 12,
    MEMORY_DEVICE_LOCAL = 0x1, MEMORY_HOST_VISIBLE = 0x2, MEMORY_HOST_COHERENT = 0x4, MEMORY_HOST_CACHED = 0x8,
    USAGE_TRANSFER = 0x3, USAGE_STORAGE = 0x20,
    STAGE_COMPUTE = 0x800, STAGE_TRANSFER = 0x1000, STAGE_BOTTOM = 0x2000, STAGE_HOST = 0x4000,
    ACCESS_SHADER = 0x60, ACCESS_TRANSFER = 0x1800, ACCESS_HOST_READ = 0x2000,
    SHADER_COMPUTE = 0x20, REQUIRE_FULL_SUBGROUPS = 0x2, BIND_COMPUTE = 1, DESCRIPTOR_STORAGE_BUFFER = 7,
    QUERY_TIMESTAMP = 2, QUERY_64_BITS = 0x1, QUERY_WAIT = 0x2,
};

#define CREATES(F, name) F(int, vkCreate##name, Owner, const void*, void*, Handle*)
#define DESTROYS(F, name) F(void, vkDestroy##name, Owner, Handle, void*)
#define FUNCTIONS(F)                                                                                            \
    F(int, vkEnumeratePhysicalDevices, Owner, U32*, Owner*)                                                     \
    F(int, vkEnumerateDeviceExtensionProperties, Owner, const char*, U32*, ExtensionProperties*)                \
    F(void, vkGetPhysicalDeviceProperties, Owner, void*)                                                        \
    F(void, vkGetPhysicalDeviceProperties2, Owner, Chained*)                                                    \
    F(void, vkGetPhysicalDeviceFeatures2, Owner, Chained*)                                                      \
    F(void, vkGetPhysicalDeviceQueueFamilyProperties, Owner, U32*, QueueFamilyProperties*)                      \
    F(void, vkGetPhysicalDeviceMemoryProperties, Owner, PhysicalDeviceMemoryProperties*)                        \
    F(int, vkCreateDevice, Owner, const void*, void*, Owner*)                                                   \
    F(void, vkGetDeviceQueue, Owner, U32, U32, Owner*)                                                          \
    CREATES(F, CommandPool) CREATES(F, Fence) CREATES(F, QueryPool) CREATES(F, Buffer) CREATES(F, ShaderModule) \
    CREATES(F, DescriptorSetLayout) CREATES(F, PipelineLayout) CREATES(F, DescriptorPool)                       \
    DESTROYS(F, Buffer) DESTROYS(F, ShaderModule) DESTROYS(F, DescriptorSetLayout) DESTROYS(F, PipelineLayout)  \
    DESTROYS(F, DescriptorPool) DESTROYS(F, Pipeline)                                                           \
    F(int, vkCreateComputePipelines, Owner, Handle, U32, const void*, void*, Handle*)                           \
    F(void, vkGetBufferMemoryRequirements, Owner, Handle, MemoryRequirements*)                                  \
    F(int, vkAllocateMemory, Owner, const void*, void*, Handle*)                                                \
    F(void, vkFreeMemory, Owner, Handle, void*)                                                                 \
    F(int, vkBindBufferMemory, Owner, Handle, Handle, U64)                                                      \
    F(int, vkMapMemory, Owner, Handle, U64, U64, U32, void**)                                                   \
    F(int, vkAllocateDescriptorSets, Owner, const void*, Handle*)                                               \
    F(void, vkUpdateDescriptorSets, Owner, U32, const void*, U32, const void*)                                  \
    F(int, vkAllocateCommandBuffers, Owner, const void*, Owner*)                                                \
    F(void, vkFreeCommandBuffers, Owner, Handle, U32, const Owner*)                                             \
    F(int, vkBeginCommandBuffer, Owner, const void*)                                                            \
    F(int, vkEndCommandBuffer, Owner)                                                                           \
    F(void, vkCmdPipelineBarrier, Owner, U32, U32, U32, U32, const void*, U32, const void*, U32, const void*)   \
    F(void, vkCmdCopyBuffer, Owner, Handle, Handle, U32, const BufferCopy*)                                     \
    F(void, vkCmdResetQueryPool, Owner, Handle, U32, U32)                                                       \
    F(void, vkCmdWriteTimestamp, Owner, U32, Handle, U32)                                                       \
    F(void, vkCmdBindPipeline, Owner, U32, Handle)                                                              \
    F(void, vkCmdBindDescriptorSets, Owner, U32, Handle, U32, U32, const Handle*, U32, const U32*)              \
    F(void, vkCmdPushConstants, Owner, Handle, U32, U32, U32, const void*)                                      \
    F(void, vkCmdDispatch, Owner, U32, U32, U32)                                                                \
    F(int, vkResetFences, Owner, U32, const Handle*)                                                            \
    F(int, vkQueueSubmit, Owner, U32, const void*, Handle)                                                      \
    F(int, vkWaitForFences, Owner, U32, const Handle*, U32, U64)                                                \
    F(int, vkGetQueryPoolResults, Owner, Handle, U32, U32, size_t, void*, U64, U32)

#endif
