"""The worker's side: it makes inputs, runs and judges them, and sends back only tallies."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np

from nnbench.backends.compute.device import ComputeDevice
from nnbench.backends.compute.program import Repeated
from nnbench.measure.sampling import Samples, sample
from nnbench.options import Config
from nnbench.runner.workers.service import Service
from nnbench.support.errors import Unsupported
from nnbench.tools.conform.batch import Batch, kernel, padded
from nnbench.tools.conform.cases import CONVERSIONS, Row
from nnbench.tools.conform.inputs import CHUNK, Depth
from nnbench.tools.conform.judge import ConversionTally, Judge
from nnbench.tools.conform.traits import traits_of

TIMED_INPUTS = padded(CHUNK)


class ConformService(Service):
    _device: ComputeDevice[Any, Any]
    _batch: Batch | None = None

    def tally(self, rows: Sequence[Row], chunks: range, depth: Depth, ftz: bool) -> dict[Row, ConversionTally]:
        traits, conversion = traits_of(self._device, ftz), rows[0].conversion
        if missing := traits.missing(conversion):
            raise Unsupported(missing)
        batch, tallies = self._compiled(rows, ftz), dict.fromkeys(rows, ConversionTally())
        for chunk in chunks:
            batch.upload(inputs := depth.chunk(conversion.source, conversion.to, chunk))
            for case, widths in groupby(rows, lambda row: row.case):
                judge = Judge(CONVERSIONS[case], traits, inputs, chunk)
                for row in widths:
                    self._alive()
                    tallies[row] += judge.tally(batch.results(row))
        return tallies

    def time(self, rows: Sequence[Row], config: Config, ftz: bool) -> dict[Row, Samples]:
        batch, conversion = self._compiled(rows, ftz), rows[0].conversion
        inputs = Depth(CHUNK, False, config.seed).chunk(conversion.source, conversion.to, 0)
        batch.upload(np.resize(inputs, TIMED_INPUTS))
        return {row: sample(Repeated(self._device, [batch.call(row)]), config, self._alive) for row in rows}

    def _compiled(self, rows: Sequence[Row], ftz: bool) -> Batch:
        if self._batch and self._batch.rows != rows:
            self._batch.close()
            self._batch = None
        if not self._batch:
            self._batch = Batch(self._device, rows, kernel(rows, self._device.limits, ftz))
            print(self._batch.log, flush=True)
        return self._batch
