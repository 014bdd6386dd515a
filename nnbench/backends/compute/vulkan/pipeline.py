"""A compiled compute shader. It holds nothing of any buffer, since it may outlive them."""

from collections.abc import Sequence
from typing import Any

import vulkan as vk

from nnbench.support.errors import CompileError

_STORAGE, _STAGE = vk.VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, vk.VK_SHADER_STAGE_COMPUTE_BIT


class VulkanPipeline:
    def __init__(self, device: Any, binary: bytes, buffers: int, full_subgroups: bool) -> None:
        self._device = device
        bindings = [vk.VkDescriptorSetLayoutBinding(index, _STORAGE, 1, _STAGE) for index in range(buffers)]
        set_layout = vk.VkDescriptorSetLayoutCreateInfo(pBindings=bindings)
        self._set_layout = vk.vkCreateDescriptorSetLayout(device, set_layout, None)
        step = vk.VkPushConstantRange(_STAGE, 0, 4)
        layout = vk.VkPipelineLayoutCreateInfo(pSetLayouts=[self._set_layout], pPushConstantRanges=[step])
        self._layout = vk.vkCreatePipelineLayout(device, layout, None)
        code = vk.VkShaderModuleCreateInfo(codeSize=len(binary), pCode=binary)
        module = vk.vkCreateShaderModule(device, code, None)
        flags = vk.VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT if full_subgroups else 0
        stage = vk.VkPipelineShaderStageCreateInfo(flags=flags, stage=_STAGE, module=module, pName="main")
        info = vk.VkComputePipelineCreateInfo(stage=stage, layout=self._layout)
        try:
            self._pipeline = vk.vkCreateComputePipelines(device, vk.VK_NULL_HANDLE, 1, [info], None)[0]
        except vk.VkError as error:
            raise CompileError(f"error: the driver refused the shader ({type(error).__name__})") from None
        finally:
            vk.vkDestroyShaderModule(device, module, None)

    def bind(self, commands: Any, descriptors: Any, step: int) -> None:
        point = vk.VK_PIPELINE_BIND_POINT_COMPUTE
        vk.vkCmdBindPipeline(commands, point, self._pipeline)
        vk.vkCmdBindDescriptorSets(commands, point, self._layout, 0, 1, [descriptors], 0, None)
        vk.vkCmdPushConstants(commands, self._layout, _STAGE, 0, 4, vk.ffi.new("int32_t[]", [step]))

    def destroy(self) -> None:
        vk.vkDestroyPipeline(self._device, self._pipeline, None)
        vk.vkDestroyPipelineLayout(self._device, self._layout, None)
        vk.vkDestroyDescriptorSetLayout(self._device, self._set_layout, None)

    def descriptor_set(self, pool: Any, ranges: Sequence[tuple[Any, int, int]]) -> Any:
        """Each range is the buffer, the offset and the length of one binding."""
        info = vk.VkDescriptorSetAllocateInfo(descriptorPool=pool, pSetLayouts=[self._set_layout])
        descriptors = vk.vkAllocateDescriptorSets(self._device, info)[0]
        buffers = [vk.VkDescriptorBufferInfo(*each) for each in ranges]
        writes = [
            vk.VkWriteDescriptorSet(dstSet=descriptors, dstBinding=index, descriptorType=_STORAGE, pBufferInfo=[buffer])
            for index, buffer in enumerate(buffers)
        ]
        vk.vkUpdateDescriptorSets(self._device, len(writes), writes, 0, None)
        return descriptors


def descriptor_pool(device: Any, sets: int, buffers: int) -> Any:
    sizes = [vk.VkDescriptorPoolSize(_STORAGE, buffers)]
    return vk.vkCreateDescriptorPool(device, vk.VkDescriptorPoolCreateInfo(maxSets=sets, pPoolSizes=sizes), None)
