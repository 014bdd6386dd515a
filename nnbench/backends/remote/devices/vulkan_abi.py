"""Reads a Vulkan struct that another machine sent as it lay in its memory, into the bindings' struct of that type."""

from typing import Any, NamedTuple

from vulkan import ffi

from nnbench.kernels.sizes import round_up


class Abi(NamedTuple):
    """What differs between the little-endian machines that an agent may run on."""

    pointer_bytes: int
    """It is also the size of a `size_t`."""
    largest_alignment: int

    def read(self, struct: Any, data: bytes) -> Any:
        """Fills in all of the struct but its pointers, and returns it. What `data` lacks is zero."""
        memory = ffi.buffer(ffi.addressof(struct))

        def copy(kind: Any, here: int, there: int) -> int:
            """Copies a member from the first aligned offset at or after `there`, and returns where it ends."""
            there = round_up(there, alignment := self._alignment(kind))
            if members := _members(kind):
                for member, offset in members:
                    there = copy(member, here + offset, there)
                return round_up(there, alignment)
            size, own_size = self._scalar_bytes(kind), ffi.sizeof(kind)
            if kind.kind != "pointer":
                memory[here : here + own_size] = data[there : there + size].ljust(own_size, b"\0")[:own_size]
            return there + size

        copy(ffi.typeof(struct), 0, 0)
        return struct

    def _scalar_bytes(self, kind: Any) -> int:
        return self.pointer_bytes if kind.kind == "pointer" or kind.cname == "size_t" else int(ffi.sizeof(kind))

    def _alignment(self, kind: Any) -> int:
        if members := _members(kind):
            return max(self._alignment(member) for member, _ in members)
        return min(self._scalar_bytes(kind), self.largest_alignment)


def _members(kind: Any) -> list[tuple[Any, int]]:
    """Lists the type of each member of a struct or an array, and its offset on this machine."""
    if kind.kind == "array":
        return [(kind.item, index * ffi.sizeof(kind.item)) for index in range(kind.length)]
    return [(field.type, field.offset) for _, field in kind.fields] if kind.kind == "struct" else []
