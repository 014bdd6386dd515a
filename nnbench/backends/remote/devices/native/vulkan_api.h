/* As much of Vulkan's binary interface as the agent uses, so that it builds with no SDK. Structs, members, constants
   and functions have Khronos's names, by which a test compares each with Khronos's header. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef uint32_t U32;
typedef uint64_t U64;
typedef void* Object; /* a dispatchable handle: an instance, a device, a queue or a command buffer */
typedef U64 Handle;   /* any other handle */

/* Each name is followed by the struct's sType, and by the members that come after pNext. */
#define STRUCTS(S)                                                                                                    \
    S(VkApplicationInfo, 0, const char* pApplicationName; U32 applicationVersion; const char* pEngineName;            \
      U32 engineVersion, apiVersion)                                                                                  \
    S(VkInstanceCreateInfo, 1, U32 flags; const void* pApplicationInfo; U32 enabledLayerCount;                        \
      const void* ppEnabledLayerNames; U32 enabledExtensionCount; const void* ppEnabledExtensionNames)                \
    S(VkDeviceQueueCreateInfo, 2, U32 flags, queueFamilyIndex, queueCount; const float* pQueuePriorities)             \
    S(VkDeviceCreateInfo, 3, U32 flags, queueCreateInfoCount; const void* pQueueCreateInfos; U32 enabledLayerCount;   \
      const void* ppEnabledLayerNames; U32 enabledExtensionCount; const void *ppEnabledExtensionNames,                \
      *pEnabledFeatures)                                                                                              \
    S(VkSubmitInfo, 4, U32 waitSemaphoreCount; const void *pWaitSemaphores, *pWaitDstStageMask;                       \
      U32 commandBufferCount; const Object* pCommandBuffers; U32 signalSemaphoreCount; const void* pSignalSemaphores) \
    S(VkMemoryAllocateInfo, 5, U64 allocationSize; U32 memoryTypeIndex)                                               \
    S(VkFenceCreateInfo, 8, U32 flags)                                                                                \
    S(VkQueryPoolCreateInfo, 11, U32 flags, queryType, queryCount, pipelineStatistics)                                \
    S(VkBufferCreateInfo, 12, U32 flags; U64 size; U32 usage, sharingMode, queueFamilyIndexCount;                     \
      const U32* pQueueFamilyIndices)                                                                                 \
    S(VkShaderModuleCreateInfo, 16, U32 flags; size_t codeSize; const void* pCode)                                    \
    S(VkPipelineShaderStageCreateInfo, 18, U32 flags, stage; Handle module; const void *pName, *pSpecializationInfo)  \
    S(VkComputePipelineCreateInfo, 29, U32 flags; VkPipelineShaderStageCreateInfo stage;                              \
      Handle layout, basePipelineHandle; int32_t basePipelineIndex)                                                   \
    S(VkPipelineLayoutCreateInfo, 30, U32 flags, setLayoutCount; const Handle* pSetLayouts;                           \
      U32 pushConstantRangeCount; const void* pPushConstantRanges)                                                    \
    S(VkDescriptorSetLayoutCreateInfo, 32, U32 flags, bindingCount; const void* pBindings)                            \
    S(VkDescriptorPoolCreateInfo, 33, U32 flags, maxSets, poolSizeCount; const void* pPoolSizes)                      \
    S(VkDescriptorSetAllocateInfo, 34, Handle descriptorPool; U32 descriptorSetCount; const Handle* pSetLayouts)      \
    S(VkWriteDescriptorSet, 35, Handle dstSet; U32 dstBinding, dstArrayElement, descriptorCount, descriptorType;      \
      const void *pImageInfo, *pBufferInfo, *pTexelBufferView)                                                        \
    S(VkCommandPoolCreateInfo, 39, U32 flags, queueFamilyIndex)                                                       \
    S(VkCommandBufferAllocateInfo, 40, Handle commandPool; U32 level, commandBufferCount)                             \
    S(VkCommandBufferBeginInfo, 42, U32 flags; const void* pInheritanceInfo)                                          \
    S(VkMemoryBarrier, 46, U32 srcAccessMask, dstAccessMask)                                                          \
    S(VkCooperativeMatrixPropertiesKHR, 1000506001, U32 MSize, NSize, KSize, AType, BType, CType, ResultType,         \
      saturatingAccumulation, scope)

#define DEFINE_STRUCT(name, number, ...)                                \
    typedef struct { U32 sType; const void* pNext; __VA_ARGS__; } name; \
    enum { TYPE_##name = number };
STRUCTS(DEFINE_STRUCT)
#define INFO(name, ...) ((name){.sType = TYPE_##name, __VA_ARGS__})

/* It has room for any struct of properties or features, whose members only the host reads and writes. */
typedef struct { U32 sType; const void* pNext; U64 body[512]; } Chained;
enum { TYPE_VkPhysicalDeviceFeatures2 = 1000059000, TYPE_VkPhysicalDeviceProperties2 = 1000059001 };

typedef struct { char extensionName[256]; U32 specVersion; } VkExtensionProperties;
typedef struct { U32 width, height, depth; } VkExtent3D;
typedef struct { U32 queueFlags, queueCount, timestampValidBits; VkExtent3D minImageTransferGranularity; }
    VkQueueFamilyProperties;
typedef struct { U32 propertyFlags, heapIndex; } VkMemoryType;
typedef struct { U64 size; U32 flags; } VkMemoryHeap;
typedef struct { U32 memoryTypeCount; VkMemoryType memoryTypes[32]; U32 memoryHeapCount; VkMemoryHeap memoryHeaps[16]; }
    VkPhysicalDeviceMemoryProperties;
typedef struct { U64 size, alignment; U32 memoryTypeBits; } VkMemoryRequirements;
typedef struct { U32 binding, descriptorType, descriptorCount, stageFlags; const Handle* pImmutableSamplers; }
    VkDescriptorSetLayoutBinding;
typedef struct { U32 stageFlags, offset, size; } VkPushConstantRange;
typedef struct { U32 type, descriptorCount; } VkDescriptorPoolSize;
typedef struct { Handle buffer; U64 offset, range; } VkDescriptorBufferInfo;
typedef struct { U64 srcOffset, dstOffset, size; } VkBufferCopy;

enum {
    VK_API_VERSION_1_2 = 1 << 22 | 2 << 12,
    VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT = 0x1, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT = 0x2,
    VK_MEMORY_PROPERTY_HOST_COHERENT_BIT = 0x4, VK_MEMORY_PROPERTY_HOST_CACHED_BIT = 0x8,
    VK_BUFFER_USAGE_TRANSFER_SRC_BIT = 0x1, VK_BUFFER_USAGE_TRANSFER_DST_BIT = 0x2,
    VK_BUFFER_USAGE_STORAGE_BUFFER_BIT = 0x20,
    VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT = 0x800, VK_PIPELINE_STAGE_TRANSFER_BIT = 0x1000,
    VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT = 0x2000, VK_PIPELINE_STAGE_HOST_BIT = 0x4000,
    VK_ACCESS_SHADER_READ_BIT = 0x20, VK_ACCESS_SHADER_WRITE_BIT = 0x40, VK_ACCESS_TRANSFER_READ_BIT = 0x800,
    VK_ACCESS_TRANSFER_WRITE_BIT = 0x1000, VK_ACCESS_HOST_READ_BIT = 0x2000,
    VK_SHADER_STAGE_COMPUTE_BIT = 0x20, VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT = 0x2,
    VK_PIPELINE_BIND_POINT_COMPUTE = 1, VK_DESCRIPTOR_TYPE_STORAGE_BUFFER = 7,
    VK_QUERY_TYPE_TIMESTAMP = 2, VK_QUERY_RESULT_64_BIT = 0x1, VK_QUERY_RESULT_WAIT_BIT = 0x2,
};

#define CREATES(F, name) F(int, vkCreate##name, Object, const void*, void*, Handle*)
#define DESTROYS(F, name) F(void, vkDestroy##name, Object, Handle, void*)
#define FUNCTIONS(F)                                                                                            \
    F(int, vkEnumeratePhysicalDevices, Object, U32*, Object*)                                                   \
    F(int, vkEnumerateDeviceExtensionProperties, Object, const char*, U32*, VkExtensionProperties*)             \
    F(void, vkGetPhysicalDeviceProperties, Object, void*)                                                       \
    F(void, vkGetPhysicalDeviceProperties2, Object, void*)                                                      \
    F(void, vkGetPhysicalDeviceFeatures2, Object, void*)                                                        \
    F(void, vkGetPhysicalDeviceQueueFamilyProperties, Object, U32*, VkQueueFamilyProperties*)                   \
    F(void, vkGetPhysicalDeviceMemoryProperties, Object, VkPhysicalDeviceMemoryProperties*)                     \
    F(int, vkCreateDevice, Object, const void*, void*, Object*)                                                 \
    F(void, vkGetDeviceQueue, Object, U32, U32, Object*)                                                        \
    CREATES(F, CommandPool) CREATES(F, Fence) CREATES(F, QueryPool) CREATES(F, Buffer) CREATES(F, ShaderModule) \
    CREATES(F, DescriptorSetLayout) CREATES(F, PipelineLayout) CREATES(F, DescriptorPool)                       \
    DESTROYS(F, Buffer) DESTROYS(F, ShaderModule) DESTROYS(F, DescriptorSetLayout) DESTROYS(F, PipelineLayout)  \
    DESTROYS(F, DescriptorPool) DESTROYS(F, Pipeline)                                                           \
    F(int, vkCreateComputePipelines, Object, Handle, U32, const void*, void*, Handle*)                          \
    F(void, vkGetBufferMemoryRequirements, Object, Handle, VkMemoryRequirements*)                               \
    F(int, vkAllocateMemory, Object, const void*, void*, Handle*)                                               \
    F(void, vkFreeMemory, Object, Handle, void*)                                                                \
    F(int, vkBindBufferMemory, Object, Handle, Handle, U64)                                                     \
    F(int, vkMapMemory, Object, Handle, U64, U64, U32, void**)                                                  \
    F(int, vkAllocateDescriptorSets, Object, const void*, Handle*)                                              \
    F(void, vkUpdateDescriptorSets, Object, U32, const void*, U32, const void*)                                 \
    F(int, vkAllocateCommandBuffers, Object, const void*, Object*)                                              \
    F(void, vkFreeCommandBuffers, Object, Handle, U32, const Object*)                                           \
    F(int, vkBeginCommandBuffer, Object, const void*)                                                           \
    F(int, vkEndCommandBuffer, Object)                                                                          \
    F(void, vkCmdPipelineBarrier, Object, U32, U32, U32, U32, const void*, U32, const void*, U32, const void*)  \
    F(void, vkCmdCopyBuffer, Object, Handle, Handle, U32, const VkBufferCopy*)                                  \
    F(void, vkCmdResetQueryPool, Object, Handle, U32, U32)                                                      \
    F(void, vkCmdWriteTimestamp, Object, U32, Handle, U32)                                                      \
    F(void, vkCmdBindPipeline, Object, U32, Handle)                                                             \
    F(void, vkCmdBindDescriptorSets, Object, U32, Handle, U32, U32, const Handle*, U32, const U32*)             \
    F(void, vkCmdPushConstants, Object, Handle, U32, U32, U32, const void*)                                     \
    F(void, vkCmdDispatch, Object, U32, U32, U32)                                                               \
    F(int, vkResetFences, Object, U32, const Handle*)                                                           \
    F(int, vkQueueSubmit, Object, U32, const void*, Handle)                                                     \
    F(int, vkWaitForFences, Object, U32, const Handle*, U32, U64)                                               \
    F(int, vkGetQueryPoolResults, Object, Handle, U32, U32, size_t, void*, U64, U32)
