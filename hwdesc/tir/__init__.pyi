from . import lanes, nodes, primfunc, registry, script
from .bits import pack
from .calls import Issuer, Lowering, Tile, allocate_tile, call, copy_tile, encode_tile, region
from .driver import Driver
from .intrinsics import PrimFunc, description, implementation
from .lifting import Unknown, lift
from .memories import allocate_area, view_bytes
from .nodes import Buffer, Expr, Index, Stmt, find
from .primfunc import DescribedBlock
from .primfunc.stages import Stage, split_up
from .statements import count_copies, value, vectorizes
from .transfers import Transfers, make_guards
from .values import arithmetic, combine, constant, convert, is_saturating_cast, storage
from .wrappers import call_models, read_assembly, with_wrappers, wrapper_name

__all__ = [
    "Buffer",
    "DescribedBlock",
    "Driver",
    "Expr",
    "Index",
    "Issuer",
    "Lowering",
    "PrimFunc",
    "Stage",
    "Stmt",
    "Tile",
    "Transfers",
    "Unknown",
    "allocate_area",
    "allocate_tile",
    "arithmetic",
    "call",
    "call_models",
    "combine",
    "constant",
    "convert",
    "copy_tile",
    "count_copies",
    "description",
    "encode_tile",
    "find",
    "implementation",
    "is_saturating_cast",
    "lanes",
    "lift",
    "make_guards",
    "nodes",
    "pack",
    "primfunc",
    "read_assembly",
    "region",
    "registry",
    "script",
    "split_up",
    "storage",
    "value",
    "vectorizes",
    "view_bytes",
    "with_wrappers",
    "wrapper_name",
]
