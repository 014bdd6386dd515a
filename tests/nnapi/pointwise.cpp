// The operations on single elements, and on pairs of them.
#include "standin.h"

template <class Function> static void map(Call& call, Function function) {
    if (call.produces(call.in(0).shape)) std::transform(call.x().begin(), call.x().end(), call.y().begin(), function);
}

template <class Function> static void combine(Call& call, Function function) {
    const Shape &left = call.in(0).shape, &right = call.in(1).shape;
    Shape shape(std::max(left.size(), right.size()), 1);
    for (const Shape& each : {left, right})
        for (size_t axis = 0; axis < each.size(); axis++) {
            long& size = shape[axis + shape.size() - each.size()];
            require(size == 1 || each[axis] == 1 || size == each[axis], "the shapes cannot be broadcast");
            size = std::max(size, each[axis]);
        }
    if (call.produces(shape))
        each_index(shape, [&](long at, const Shape& index) {
            call.y()[at] = function(call.x(0)[position(left, index)], call.x(1)[position(right, index)]);
        });
    call.activate(2);
}

void add(Call& call) { combine(call, [](double a, double b) { return a + b; }); }
void subtract(Call& call) { combine(call, [](double a, double b) { return a - b; }); }
void divide(Call& call) { combine(call, [](double a, double b) { return a / b; }); }
void maximum(Call& call) { combine(call, [](double a, double b) { return std::max(a, b); }); }
void minimum(Call& call) { combine(call, [](double a, double b) { return std::min(a, b); }); }
void prelu(Call& call) { combine(call, [](double x, double alpha) { return x < 0 ? alpha * x : x; }); }

void multiply(Call& call) {
    require(!call.out().quantised() || call.out().scale > call.in(0).scale * call.in(1).scale,
            "the output's scale must exceed the product of the inputs'");
    combine(call, [](double a, double b) { return a * b; });
}

template <int low, int high> void rectify(Call& call) {
    call.keeps_quantisation();
    map(call, [](double x) { return std::clamp<double>(x, low, high ? high : INFINITY); });
}

void logistic(Call& call) {
    call.fixes_quantisation(1.f / 256, 0);
    map(call, [](double x) { return 1 / (1 + exp(-x)); });
}

void hyperbolic_tangent(Call& call) {
    call.fixes_quantisation(1.f / 128, 128);
    map(call, [](double x) { return tanh(x); });
}

void hard_swish(Call& call) { map(call, [](double x) { return x * std::clamp(x + 3, 0.0, 6.0) / 6; }); }
void exponential(Call& call) { map(call, [](double x) { return exp(x); }); }
void square_root(Call& call) { map(call, [](double x) { return sqrt(x); }); }
void reciprocal_square_root(Call& call) { map(call, [](double x) { return 1 / sqrt(x); }); }

template <bool to_quantised> void convert(Call& call) {
    require(call.out().quantised() == to_quantised, "the output's type is wrong");
    map(call, [](double x) { return x; });
}
