// The table of operations. The library is compiled as this one file.
#include "call.cpp"
#include "devices.cpp"
#include "execution.cpp"
#include "images.cpp"
#include "model.cpp"
#include "movement.cpp"
#include "operands.cpp"
#include "pointwise.cpp"
#include "sums.cpp"

static const size_t ANY = SIZE_MAX;

static const Definition DEFINITIONS[] = {
    {0, "ADD", {1, 3, 1, 4}, 4, {{"TTi", 1}}, add},
    {1, "AVERAGE_POOL_2D", {1, 3, 1, 4}, 4, {{"Tiiiiiiiii", 1}, {"Tiiiiiiiiib", 3}}, pool<true>},
    {2, "CONCATENATION", {1, 3, 1, 4}, 4, {{"T+i", 1}}, concatenate},
    {3, "CONV_2D", {1, 3, 1, 4}, 4,
     {{"TWBiiiiiii", 1}, {"TWBiiiiiiib", 3}, {"TWBiiiiiiibii", 3}}, convolve<UNGROUPED>},
    {4, "DEPTHWISE_CONV_2D", {1, 3, 1, 4}, 4,
     {{"TWBiiiiiiii", 1}, {"TWBiiiiiiiib", 3}, {"TWBiiiiiiiibii", 3}}, convolve<DEPTHWISE>},
    {6, "DEQUANTIZE", {0, 0, 1, 4}, 4, {{"T", 1}}, convert<false>},
    {9, "FULLY_CONNECTED", {1, 3, 1, 4}, 4, {{"TTBi", 1}}, fully_connect},
    {14, "LOGISTIC", {1, 3, 1, 4}, 4, {{"T", 1}}, logistic},
    {17, "MAX_POOL_2D", {1, 3, 1, 4}, 4, {{"Tiiiiiiiii", 1}, {"Tiiiiiiiiib", 3}}, pool<false>},
    {18, "MUL", {1, 3, 1, 4}, 4, {{"TTi", 1}}, multiply},
    {19, "RELU", {1, 3, 1, 4}, 4, {{"T", 1}}, rectify<0, 0>},
    {20, "RELU1", {1, 3, 1, 4}, 4, {{"T", 1}}, rectify<-1, 1>},
    {21, "RELU6", {1, 3, 1, 4}, 4, {{"T", 1}}, rectify<0, 6>},
    {22, "RESHAPE", {1, 3, 1, 4}, 4, {{"TI", 1}}, reshape},
    {23, "RESIZE_BILINEAR", {1, 3, 3, 4}, 4, {{"Tii", 1}, {"Tiib", 3}, {"Tiibb", 4}, {"Tiibbb", 4}}, resize<true>},
    {25, "SOFTMAX", {1, 3, 1, 4}, 4, {{"Tf", 1}, {"Tfi", 3}}, softmax},
    {28, "TANH", {1, 3, 3, 4}, 4, {{"T", 1}}, hyperbolic_tangent},
    {30, "DIV", {2, 3, 0, 0}, 4, {{"TTi", 2}}, divide},
    {31, "MEAN", {2, 3, 2, 4}, 4, {{"TIi", 2}}, reduce<MEAN>},
    {32, "PAD", {2, 3, 2, 4}, 4, {{"TI", 2}}, pad<false>},
    {35, "STRIDED_SLICE", {2, 3, 2, 4}, 4, {{"TIIIiii", 2}}, strided_slice},
    {36, "SUB", {2, 3, 3, 4}, 4, {{"TTi", 2}}, subtract},
    {37, "TRANSPOSE", {2, 3, 2, 4}, 4, {{"TI", 2}}, transpose},
    {45, "CAST", {3, 3, 0, 0}, ANY, {{"T", 3}}, convert<false>},
    {49, "EXP", {3, 3, 0, 0}, ANY, {{"T", 3}}, exponential},
    {51, "GATHER", {3, 3, 3, 4}, ANY, {{"TiI", 3}}, gather},
    {55, "GROUPED_CONV_2D", {3, 3, 3, 4}, 4, {{"TWBiiiiiiiib", 3}}, convolve<GROUPED>},
    {57, "INSTANCE_NORMALIZATION", {3, 3, 0, 0}, 4, {{"Tfffb", 3}}, normalise_instances},
    {65, "MAXIMUM", {3, 3, 3, 4}, ANY, {{"TT", 3}}, maximum},
    {66, "MINIMUM", {3, 3, 3, 4}, ANY, {{"TT", 3}}, minimum},
    {71, "PRELU", {3, 3, 3, 4}, ANY, {{"TT", 3}}, prelu},
    {72, "QUANTIZE", {3, 3, 0, 0}, ANY, {{"T", 3}}, convert<true>},
    {77, "REDUCE_MAX", {3, 3, 3, 4}, 4, {{"TIb", 3}}, reduce<MAX>},
    {80, "REDUCE_SUM", {3, 3, 0, 0}, 4, {{"TIb", 3}}, reduce<SUM>},
    {83, "RSQRT", {3, 3, 7, 7}, ANY, {{"T", 3}}, reciprocal_square_root},
    {86, "SLICE", {3, 3, 3, 4}, ANY, {{"TII", 3}}, slice},
    {88, "SQRT", {3, 3, 0, 0}, ANY, {{"T", 3}}, square_root},
    {91, "TRANSPOSE_CONV_2D", {3, 3, 3, 4}, 4, {{"TWBiiiiiiib", 3}}, transpose_convolve},
    {92, "UNIDIRECTIONAL_SEQUENCE_LSTM", {3, 3, 0, 0}, 3, {{"TTTTTTTTTTTTTTTTTTTTiffbTTTT", 3}}, sequence_lstm},
    {94, "RESIZE_NEAREST_NEIGHBOR", {3, 3, 3, 4}, 4,
     {{"Tiib", 3}, {"Tffb", 3}, {"Tiibb", 4}, {"Tiibbb", 4}}, resize<false>},
    {99, "HARD_SWISH", {4, 4, 4, 4}, ANY, {{"T", 4}}, hard_swish},
    {102, "BATCH_MATMUL", {6, 6, 0, 6}, 4, {{"TTbb", 6}}, batch_matmul},
    {104, "MIRROR_PAD", {7, 7, 7, 7}, ANY, {{"TIi", 7}}, pad<true>},
};

const Definition* definition_of(int code) {
    for (const Definition& definition : DEFINITIONS)
        if (definition.code == code) return &definition;
    throw Refusal{BAD_DATA, "the stand-in has no operation " + std::to_string(code)};
}
