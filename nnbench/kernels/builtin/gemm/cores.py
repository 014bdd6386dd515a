"""The product kernel for matrix cores: floats with float32 sums, or 8-bit integers with int32 sums."""

from dataclasses import replace

from nnbench.kernels.builtin.core import Binding, Builder, Kernel, bind
from nnbench.kernels.builtin.core.compressed import GroupScales
from nnbench.kernels.builtin.gemm import code_panels, copies, pipelined, tensor_maps, zero_points
from nnbench.kernels.builtin.gemm.chunks import CHUNK_BITS, ChunkedOperand, cooperative_features
from nnbench.kernels.builtin.gemm.core_tiles import TILES, nanoseconds
from nnbench.kernels.builtin.gemm.product import (
    Product,
    add_partial_sums,
    outputs,
    pack_weights,
    pack_weights_along_k,
    split_counts,
)
from nnbench.kernels.builtin.gemm.tiling import Costs, GroupTile, StageCosts, Tiling, extents, tiling_of
from nnbench.kernels.launch import Feature, MatrixCores
from nnbench.kernels.sizes import power_of_two
from nnbench.problems.arithmetic import FLOAT8_AMPLIFICATION, FLOAT8_REASON, STRICT
from nnbench.tensors.dtypes import FLOAT8, FLOAT32, INT32, DType

_ROWS_WORTH_A_COPY = 32
_COLUMNS_WORTH_GATHERING = 128
_SCALED_TURN = 128
"""A turn with block scales has this many terms, and this many columns at a time."""
_LONG_SUM = 16
"""A sum is long from this many turns on."""
_MOST_FRAGMENTS, _MOST_EMULATED = 32, 4
"""These limit the fragments of a warp's sums. lavapipe writes each product out, and takes minutes over many."""


def costs(builder: Builder, product: Product) -> Costs:
    """Ranks the tiles and splits, cheapest first. There are none where the device or the operands do not suit."""
    if not builder.limits.matrix_cores or not _takes(builder, product := copies.for_cores(builder, product).product):
        return {}
    cores = _cores_for(builder, product)
    tiles = (tile._replace(depth=tile.depth * 16 // _dtype(product).bits) for tile in TILES)
    found = {
        (tile, splits): min(next(iter(ways.values())).values())
        for tile in tiles
        if _fits(builder, product, tile, cores)
        for splits in split_counts(builder, product, tile.depth, 1)
        if (ways := _ways(builder, product, tile, splits))
    }
    return dict(sorted(found.items(), key=lambda each: each[1]))


def likely(builder: Builder, product: Product) -> bool:
    """A copy of scaled weights is several times their size, and a few rows cannot repay that."""
    copied = product.b.scales and not (product.a.scales or copies.decodes_tiles(builder, product))
    return not builder.limits.cpu and not (copied and product.a.size < _ROWS_WORTH_A_COPY)


def mostly_gathers(builder: Builder, product: Product) -> bool:
    """Tells whether the rules would read a an element at a time, and use each element too little to hide that."""
    padded = _padded(builder, product)
    gathers = bool(padded.launches) and not copies.pays_off(builder, product, padded.product)
    return gathers and product.b.size < _COLUMNS_WORTH_GATHERING


def _padded(builder: Builder, product: Product) -> copies.Copied:
    bits = 16 if _dtype(product) == FLOAT8 and not _cores_for(builder, product).hopper else _dtype(product).bits
    return copies.aligned(builder, product, CHUNK_BITS // bits, across=bits == 16)


def aligned(builder: Builder, product: Product) -> Product:
    """Plans the padding of operands that would have to be read an element at a time, if that is chosen."""
    if not (padded := _padded(builder, product)).launches:
        return product
    likeliest = int(copies.pays_off(builder, product, padded.product))
    return padded.made(builder) if builder.choose("align", (likeliest, 1 - likeliest)) else product


def _dtype(product: Product) -> DType:
    return product.a.tensor.dtype


def _takes(builder: Builder, product: Product) -> bool:
    a, b = _dtype(product), product.b.tensor.dtype
    if (a != b and (a.is_float or b.is_float)) or (product.b.scales and not _takes_scales(builder, product)):
        return False
    if a == FLOAT32 and (builder.op.math == STRICT or builder.op.dtype != FLOAT32):
        return False
    return (
        copies.takes_float8(builder, product) if a == FLOAT8 else {a, b} <= set(_cores_for(builder, product).operands)
    )


def _takes_scales(builder: Builder, product: Product) -> bool:
    """Hopper applies float8's scales to the sums of a turn, so those must all have the same two."""
    return bool(product.a.scales) and product.a.run % _SCALED_TURN == 0 and copies.takes_float8(builder, product)


def _cores_for(builder: Builder, product: Product) -> MatrixCores:
    cores = builder.limits.matrix_cores
    assert cores
    return cores._replace(k=cores.k * 16 // _dtype(product).bits)


def _fits(builder: Builder, product: Product, tile: GroupTile, cores: MatrixCores) -> bool:
    operands = _operands(builder, product, tile)
    if tile.wgmma:
        # Its swizzle needs lines of 128 bytes. A group of float8 has registers for two sets of sums.
        suits = cores.hopper and all(each.pitch % 8 == 0 for each in operands)
        suits &= _dtype(product) != FLOAT8 or tile.rows * (tile.columns + min(tile.columns, 128)) <= 128 * 384
        suits &= not product.a.scales or (tile.depth == _SCALED_TURN and _within_squares(tile.columns))
    else:
        suits = _dtype(product) != FLOAT8
    return (
        suits
        and tile.part_rows % cores.m == tile.part_columns % cores.n == tile.depth % (2 * cores.k) == 0
        and tile.part_rows * tile.part_columns
        <= (_MOST_EMULATED if builder.limits.cpu else _MOST_FRAGMENTS) * cores.m * cores.n
        and not (builder.limits.cpu and tile.depth > _MOST_EMULATED * cores.k)
        and tile.parts * cores.items <= builder.largest_group
        and cores.items <= cores.m * _piece(cores, tile) // 4
    )


def _within_squares(columns: int) -> bool:
    return columns % _SCALED_TURN == 0 or _SCALED_TURN % columns == 0


def _shares_evenly(staged: ChunkedOperand) -> bool:
    return staged.local % staged.loads_per_line == 0 or staged.loads_per_line % staged.local == 0


def _weights_along_k(product: Product, tile: GroupTile) -> bool:
    """Tells whether the host lays a constant b out along k, and not in panels."""
    return _dtype(product).bits != 16 or (tile.wgmma and extents(product, tile)[1] % 64 != 0)


def _operands(builder: Builder, product: Product, tile: GroupTile) -> list[ChunkedOperand]:
    local, found = tile.parts * _cores_for(builder, product).items, list[ChunkedOperand]()
    width = CHUNK_BITS // _dtype(product).bits
    for name, operand, extent in zip("ab", (product.a, product.b), extents(product, tile), strict=True):
        if name == "b" and product.weights:
            along_k = _weights_along_k(product, tile)
            operand = replace(operand, along_k=along_k, run=product.k if along_k else extent)
        if not (operand.tensor.dtype.bits == 16 or operand.along_k):  # the cores transpose nothing else
            operand = replace(operand, along_k=True, run=1)
        # Lines must start in different banks. PTX addresses each line, and swizzles; Vulkan's need a spare chunk.
        pitch = (tile.depth if operand.along_k else extent) // width + (not builder.limits.language.inline_ptx)
        gathered, first = operand.run % width != 0, sum(each.chunks for each in found)
        panels = code_panels.described(product.quantised) if name == "b" and product.quantised else None
        found.append(ChunkedOperand(name, operand, extent, tile.depth, local, width, gathered, pitch, first, panels))
    return found


def _ways(builder: Builder, product: Product, tile: GroupTile, splits: int) -> dict[str, StageCosts]:
    """Costs each way of copying the tiles to shared memory, cheapest first."""
    tiling, operands = tiling_of(product, tile, splits), _operands(builder, product, tile)
    ways = pipelined.ways(builder, product, tiling, operands)
    in_whole_pieces = tile.part_columns % power_of_two(min(tile.part_columns, 64)) == 0
    if in_whole_pieces and all(map(_shares_evenly, operands)):
        own = _stage_costs(builder, product, tiling, operands)
        ways |= dict.fromkeys(tensor_maps.ways(builder, product, tiling, operands), own)
    return dict(sorted(((way, each) for way, each in ways.items() if each), key=lambda way: min(way[1].values())))


def _stage_costs(builder: Builder, product: Product, tiling: Tiling, operands: list[ChunkedOperand]) -> StageCosts:
    """Only PTX copies in the background, and gains from more than two stages."""
    limits, tile, cores = builder.limits, tiling.tile, _cores_for(builder, product)
    counts = (3, 4, 6, 5) if tile.wgmma else (3, 4, 2, 6) if limits.language.inline_ptx else (1, 2)
    sizes = {n: _shared_chunks(cores, tile, tiling, operands, n) for n in counts}
    fitting = {n: chunks for n, chunks in sizes.items() if 16 * chunks <= cores.shared_bytes}
    return {n: nanoseconds(limits, product, tiling, operands, n, chunks) for n, chunks in fitting.items()}


def _piece(cores: MatrixCores, tile: GroupTile) -> int:
    return min(tile.part_columns, 64, max(cores.n, 4 * cores.items))


def _shared_chunks(
    cores: MatrixCores, tile: GroupTile, tiling: Tiling, operands: list[ChunkedOperand], stages: int
) -> int:
    """The same memory holds the operands' tiles, and then a piece of each warp's sums. The pages' barriers follow."""
    sums = tile.parts * cores.m * (_piece(cores, tile) // 4 + 2)
    return (
        max(min(stages, tiling.steps) * sum(each.chunks for each in operands), sums)
        + tensor_maps.BARRIER_CHUNKS * tile.wgmma
    )


def _needs(builder: Builder, tile: GroupTile, dtype: DType) -> tuple[Feature, ...]:
    if builder.limits.language.inline_ptx:
        return (Feature.WGMMA,) if tile.wgmma else ()
    return cooperative_features(dtype)


def _gains_from_prefetch(tiling: Tiling, operands: list[ChunkedOperand]) -> bool:
    """The largest tiles have a multiprocessor to themselves, so their registers displace no other group."""
    large = tiling.tile.rows * tiling.tile.columns >= 128 * 256 and not any(each.gathered for each in operands)
    return tiling.steps >= _LONG_SUM and (large or bool(operands[1].panels))


def _bindings(builder: Builder, product: Product, splits: int, operands: list[ChunkedOperand]) -> list[Binding]:
    """Elements are moved as the words that hold them."""
    bindings = [Binding(each.name, each.operand.tensor.name, INT32, 1 if each.gathered else 4) for each in operands]
    if product.quantised:
        bindings[1] = code_panels.packed(builder, product.quantised).binding(4)
    scales = {each.name: each.operand.scales for each in operands}
    bindings += [bind(x.tensor, 1, f"{name}_scales") for name, x in scales.items() if isinstance(x, GroupScales)]
    bindings += zero_points.bindings(builder, product)
    bindings += zero_points.padding(builder, product.a) if builder.limits.language.inline_ptx else []
    return bindings + outputs(builder, product, splits, 4 if product.y_run % 4 == 0 else 1)


def plan(builder: Builder, product: Product, tile: GroupTile, splits: int) -> None:
    product = copies.for_cores(builder, product).made(builder)
    cores, tiling, dtype = _cores_for(builder, product), tiling_of(product, tile, splits), _dtype(product)
    ways = _ways(builder, product, tile, splits)
    if _weights_along_k(product, tile):
        product = pack_weights_along_k(builder, product)
    else:
        product = pack_weights(builder, product, extents(product, tile)[1], tiling.k)
    if not builder.limits.language.inline_ptx:  # cooperative matrices cannot mix signed bytes with unsigned ones
        product = replace(product, a=product.a.signed(), b=product.b.signed())
    if dtype == FLOAT8:
        builder.plan.amplification, builder.plan.tolerance_reason = FLOAT8_AMPLIFICATION, FLOAT8_REASON
    a, b = _operands(builder, product, tile)
    way = "chunk" if list(ways) == ["chunk"] else builder.choose("copies", list(ways))
    stages = builder.choose("stages", sorted(ways[way], key=ways[way].__getitem__))
    piece, chunks = _piece(cores, tile), _shared_chunks(cores, tile, tiling, [a, b], stages)
    bindings = _bindings(builder, product, splits, [a, b])
    if way in pipelined.SHARERS:
        pipelined.launch(builder, product, tiling, [a, b], pipelined.SHARERS[way], stages, bindings)
    else:
        if tile.wgmma:
            if maps := tensor_maps.possible(builder, product, [a, b]) if way == "tile" else ():
                bindings.insert(0, tensor_maps.binding(builder, maps))
            kernel = Kernel("gemm/gemm_wgmma.j2", product, cores, tiling, a, b, maps, stages, piece, chunks)
        elif builder.limits.language.inline_ptx:
            kernel = Kernel("gemm/gemm_mma.j2", product, cores, tiling, a, b, stages, piece, chunks)
        else:
            prefetch = builder.prefetches(_gains_from_prefetch(tiling, [a, b]))
            kernel = Kernel("gemm/gemm_cooperative.j2", product, cores, tiling, a, b, stages, prefetch, piece, chunks)
        builder.launch(
            kernel, bindings, tiling.groups, a.local, needs=_needs(builder, tile, dtype), large_shared=16 * chunks
        )
    if splits > 1:
        add_partial_sums(builder, product, splits)
