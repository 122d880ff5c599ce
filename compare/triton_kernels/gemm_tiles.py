"""The tile shapes that the GEMM template is tuned over, and which of them are worth trying on a problem."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Tiles:
    m: int
    n: int
    k_bytes: int  # in bytes, so that one list serves every element size
    warps: int
    stages: int
    descriptors: bool = True
    resident: int = 0  # programs that stay on each multiprocessor and loop over tiles; 0: one program a tile
    halves: bool = False
    pointer_stores: bool = False  # although the loads use descriptors

    def count(self, m: int, n: int) -> int:
        return math.ceil(m / self.m) * math.ceil(n / self.n)

    def __str__(self) -> str:
        traits = ["tma" if self.descriptors else "pointers", f"{self.warps}w", f"{self.stages}s"]
        traits += [f"resident{self.resident}"] * bool(self.resident) + ["halves"] * self.halves
        traits += ["pointer-stores"] * self.pointer_stores
        return f"{self.m}x{self.n}x{self.k_bytes}B-" + "-".join(traits)


# The few that matter, out of about 130 timed in fp16 and int8 over the default grid on an H100. Large tiles do
# best with two programs on a multiprocessor, as one's epilogue then hides behind the other's products. The
# smallest problems are bound by latency, and do better without a descriptor to fetch.
HOPPER = (
    Tiles(128, 256, 128, 8, 4, resident=1, halves=True),
    Tiles(128, 128, 128, 4, 2, halves=True),
    Tiles(128, 128, 128, 8, 3, pointer_stores=True),
    Tiles(128, 128, 128, 4, 5, resident=1),
    Tiles(128, 128, 128, 4, 3, resident=2, halves=True),
    Tiles(128, 128, 128, 4, 3, resident=2, halves=True, pointer_stores=True),
    Tiles(64, 128, 256, 4, 4),
    Tiles(64, 128, 128, 4, 3, halves=True),
    Tiles(64, 128, 128, 4, 4, pointer_stores=True),
    Tiles(64, 128, 128, 4, 4, resident=2, halves=True),
    Tiles(64, 128, 64, 4, 2, descriptors=False),
    Tiles(64, 64, 512, 4, 3),
    Tiles(64, 64, 256, 4, 6),
    Tiles(64, 64, 256, 4, 3, halves=True),
    Tiles(64, 64, 128, 4, 6),
    Tiles(64, 64, 128, 4, 3, halves=True),
    Tiles(64, 64, 64, 4, 2, descriptors=False),
    Tiles(64, 32, 512, 4, 4),
    Tiles(64, 32, 256, 4, 5, descriptors=False),
    Tiles(64, 32, 128, 4, 4, descriptors=False),
    Tiles(64, 32, 128, 4, 4, halves=True),
    Tiles(64, 16, 1024, 4, 2),
    Tiles(64, 16, 512, 4, 5),
    Tiles(16, 32, 256, 4, 4, descriptors=False),
    Tiles(16, 32, 64, 2, 1, descriptors=False),
    Tiles(16, 16, 256, 2, 4, descriptors=False),
    Tiles(16, 16, 128, 1, 4, descriptors=False),
)
# These fit the 64 KB of shared memory that the smallest supported GPUs have.
PORTABLE = (
    Tiles(128, 128, 64, 4, 3, descriptors=False),
    Tiles(128, 256, 64, 8, 2, descriptors=False),
    Tiles(128, 128, 128, 8, 2, descriptors=False),
    Tiles(128, 64, 128, 4, 2, descriptors=False),
    Tiles(64, 64, 128, 4, 3, descriptors=False),
    Tiles(32, 32, 256, 4, 3, descriptors=False),
    Tiles(16, 64, 256, 4, 3, descriptors=False),
)
BY_NAME = {str(tiles): tiles for tiles in (*HOPPER, *PORTABLE)}


def candidates(batch: int, m: int, n: int, multiprocessors: int, descriptors: bool) -> list[Tiles]:
    """Leaves out tiles so large that most of the GPU idles, and so small that they reload too much."""
    choices = HOPPER if descriptors else PORTABLE
    areas = [tiles.m * tiles.n for tiles in choices]
    even_share = min(max(batch * m * n / multiprocessors, min(areas)), max(areas))
    return [tiles for tiles in choices if even_share / 5 <= tiles.m * tiles.n <= even_share * 5]
