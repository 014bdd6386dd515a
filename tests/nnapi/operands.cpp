// The types of operands, and how their elements are stored.
#include "standin.h"

Operand::Operand(const OperandType& description)
    : type(description.type), scale(description.scale), zero_point(description.zeroPoint) {
    bool scalar = type == FLOAT32 || type == INT32 || type == BOOL || type == FLOAT16;
    require(scalar || quantised() || type == TENSOR_FLOAT32 || type == TENSOR_FLOAT16 || type == TENSOR_INT32 ||
                type == QUANT8_PER_CHANNEL,
            "the operand type is unknown");
    require(!scalar || (!description.dimensionCount && !description.dimensions), "a scalar has no dimensions");
    require(!description.dimensionCount == !description.dimensions, "dimensions and their count disagree");
    shape.assign(description.dimensions, description.dimensions + description.dimensionCount);
    require(bytes() <= UINT32_MAX, "an operand must be smaller than 4 GiB");
    if (quantised()) {
        int least = type == QUANT8_SIGNED ? -128 : 0;
        require(scale > 0, "a quantised tensor needs a positive scale");
        require(least <= zero_point && zero_point <= least + 255, "the zero point is out of range");
    } else {
        require(!zero_point && (type == TENSOR_INT32 ? scale >= 0 : scale == 0), "this type has no quantisation");
    }
}

size_t Operand::bytes() const {
    if (type == FLOAT16 || type == TENSOR_FLOAT16) return 2 * volume(shape);
    return (quantised() || type == QUANT8_PER_CHANNEL || type == BOOL ? 1 : 4) * volume(shape);
}

template <class Stored> static Values widened(const void* data, long count) {
    Values values(count);
    for (long at = 0; at < count; at++) values[at] = static_cast<const Stored*>(data)[at];
    return values;
}

Values Operand::load(const void* data) const {
    long count = volume(shape);
    if (type == FLOAT32 || type == TENSOR_FLOAT32) return widened<float>(data, count);
    if (type == FLOAT16 || type == TENSOR_FLOAT16) return widened<_Float16>(data, count);
    if (type == INT32 || type == TENSOR_INT32) return widened<int32_t>(data, count);
    if (type == BOOL) return widened<uint8_t>(data, count);
    Values values = type == QUANT8_ASYMM ? widened<uint8_t>(data, count) : widened<int8_t>(data, count);
    long run = volume(shape, channel_axis + 1);
    for (long at = 0; at < count; at++)
        values[at] = (values[at] - zero_point) * (quantised() ? scale : channel_scales[at / run % shape[channel_axis]]);
    return values;
}

void Operand::store(const Values& values, void* data) const {
    double least = type == QUANT8_SIGNED ? -128 : 0;
    auto step = [&](double real) { return int(std::clamp(round(real / scale) + zero_point, least, least + 255)); };
    for (size_t at = 0; at < values.size(); at++) {
        if (type == TENSOR_FLOAT32) static_cast<float*>(data)[at] = values[at];
        else if (type == TENSOR_FLOAT16) static_cast<_Float16*>(data)[at] = values[at];
        else static_cast<uint8_t*>(data)[at] = step(values[at]);
    }
}
