// The rules that operations share.
#include "standin.h"

static bool matches(char letter, int type, const Operand& first) {
    switch (letter) {
    case 'T': return type == first.type;
    case 'W': return type == first.type || (first.quantised() && type == QUANT8_PER_CHANNEL);
    case 'B': return type == (first.quantised() ? TENSOR_INT32 : first.type);
    case 'I': return type == TENSOR_INT32;
    case 'i': return type == INT32;
    case 'b': return type == BOOL;
    default: return type == (first.type == TENSOR_FLOAT16 ? FLOAT16 : FLOAT32);
    }
}

static int level_for(const int levels[4], int type) {
    const int types[] = {TENSOR_FLOAT32, TENSOR_FLOAT16, QUANT8_ASYMM, QUANT8_SIGNED};
    size_t at = std::find(types, types + 4, type) - types;
    require(at < 4 && levels[at], "the operation does not take this type of tensor");
    return levels[at];
}

int check_signature(const Model& model, const Operation& operation) {
    const Definition& definition = *operation.definition;
    const Operand &first = model.operands[operation.inputs[0]], &output = model.operands[operation.output];
    const int since[] = {1, 3, 1, 4};
    int level = std::max(level_for(definition.levels, first.type), level_for(since, output.type));
    std::string name = definition.name;
    bool converts = name == "CAST" || name == "QUANTIZE" || name == "DEQUANTIZE";
    require(converts || output.type == first.type, "the output's type is not the input's");
    require(std::max(first.shape.size(), output.shape.size()) <= definition.most_axes, "the rank is too high");
    size_t count = operation.inputs.size();
    for (const Form& form : definition.forms) {
        std::string letters = form.inputs;
        if (letters[1] == '+' && count >= 2) letters.replace(1, 1, count - 2, 'T');
        bool fits = letters.size() == count;
        for (size_t at = 0; fits && at < count; at++)
            fits = matches(letters[at], model.operands[operation.inputs[at]].type, first);
        if (fits) return std::max(level, form.level);
    }
    throw Refusal{BAD_DATA, name + " does not take this number or these types of inputs"};
}

Values Call::constant(size_t at) const {
    require(in(at).source == Operand::CONSTANT, "the stand-in needs constant parameters");
    return in(at).load(in(at).value.data());
}

Shape Call::integers(size_t at) const {
    Values numbers = constant(at);
    return {numbers.begin(), numbers.end()};
}

size_t Call::axis(long counted_either_way) const {
    long rank = in(0).shape.size();
    require(-rank <= counted_either_way && counted_either_way < rank, "the axis is out of range");
    return (counted_either_way + rank) % rank;
}

void Call::keeps_quantisation() const {
    require(out().scale == in(0).scale && out().zero_point == in(0).zero_point,
            "the output's scale and zero point must be the input's");
}

void Call::fixes_quantisation(float scale, int unsigned_zero_point) const {
    int zero_point = unsigned_zero_point - (out().type == QUANT8_SIGNED ? 128 : 0);
    require(!out().quantised() || (out().scale == scale && out().zero_point == zero_point),
            "the output's scale and zero point are fixed");
}

bool Call::produces(const Shape& shape) const {
    require(out().shape == shape, "the output's shape does not follow from the inputs");
    if (values) y().assign(volume(shape), 0);
    return values;
}

void Call::activate(size_t at) const {
    const double ranges[4][2] = {{-INFINITY, INFINITY}, {0, INFINITY}, {-1, 1}, {0, 6}};
    int code = scalar(at);
    require(0 <= code && code < 4, "the fused activation is unknown");
    if (values)
        for (double& value : y()) value = std::clamp(value, ranges[code][0], ranges[code][1]);
}

// Inputs 1 and 2 are the weights and the bias.
void check_weights(Call& call, size_t channel_axis) {
    const Operand &x = call.in(0), &w = call.in(1), &bias = call.in(2);
    require(bias.shape == Shape{w.shape[channel_axis]}, "the bias needs one value for each output channel");
    if (w.type == QUANT8_PER_CHANNEL) {
        require(w.channel_axis == channel_axis, "the weights' scales lie along the wrong dimension");
        require(bias.scale == 0, "the bias of per-channel weights has a scale of 0");
        call.needs_level(3);
    } else if (x.quantised()) {
        double product = double(x.scale) * w.scale;
        require(fabs(bias.scale - product) <= 1e-6 * product, "the bias's scale must be the product of the others");
        if (call.out().scale <= product) call.needs_level(3);
    }
}

double bias_of(const Call& call, long channel) {
    const Operand &x = call.in(0), &w = call.in(1);
    if (!x.quantised()) return call.x(2)[channel];
    return call.x(2)[channel] * x.scale * (w.quantised() ? w.scale : w.channel_scales[channel]);
}
