import math

import numpy as np

from nnbench.plugin import UserOp


class CachedDecode(UserOp):
    batch: int = 8
    slots: int = 64
    size: int = 32

    def input_shapes(self):
        cache = (self.batch, self.slots, self.size)
        lengths = {"shape": self.batch, "dtype": "int32", "bounds": (1, self.slots)}
        return {"q": (self.batch, self.size), "k": cache, "v": cache, "lengths": lengths}

    def output_shapes(self):
        return {"y": (self.batch, self.size)}

    def compute(self, q, k, v, lengths):
        y = np.empty_like(q)
        for row, length in enumerate(lengths):
            s = k[row, :length] @ q[row] * self.size**-0.5
            p = np.exp(s - s.max())
            y[row] = p @ v[row, :length] / p.sum()
        return y


class TopExperts(UserOp):
    tokens: int = 32
    experts: int = 64
    chosen: int = 4

    def input_shapes(self):
        return {"scores": (self.tokens, self.experts)}

    def output_shapes(self):
        shape = (self.tokens, self.chosen)
        return {"best": shape, "ids": {"shape": shape, "dtype": "int32"}}

    def compute(self, scores):
        ids = np.argsort(-scores, axis=1, kind="stable")[:, : self.chosen]
        return {"best": np.take_along_axis(scores, ids, 1), "ids": ids}

    def accepts(self, scores, best, ids):
        distinct = (ids[:, :, None] == ids[:, None]).sum(2) == 1
        return {"ids": distinct & (np.take_along_axis(scores, ids, 1) == best)}


class RunningSum(UserOp):
    size: int = 4096

    def input_shapes(self):
        return {"x": self.size}

    def output_shapes(self):
        return {"y": self.size}

    def compute(self, x):
        return x.cumsum()


class SmallMlp(UserOp):
    batch: int = 16
    width: int = 128

    def input_shapes(self):
        weights = {"shape": (self.width, self.width), "spread": self.width**-0.5, "constant": True}
        return {"x": (self.batch, self.width), "up": weights, "down": weights}

    def output_shapes(self):
        return {"y": (self.batch, self.width)}

    def compute(self, x, up, down):
        hidden = x @ up.T
        return hidden / 2 * (1 + np.vectorize(math.erf, [hidden.dtype])(hidden / math.sqrt(2))) @ down.T
