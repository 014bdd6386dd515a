name: mine
backend: opencl
op: elementwise
source: relu.cl
entry: relu
global: [y_size]
local: [GROUP]
tune: {GROUP: [4, 8]}
