"""The tile shapes that the GEMM template is tuned over, and which of them are worth trying on a problem."""

import math
from dataclasses import dataclass

_CACHED_BYTES = 6 << 20  # so small a `b` stays in Hopper's cache while `a` and the output stream through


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
    teams: int = 0  # of warps that multiply, in the kernel of `gemm_teams`; `stages` is then an upper limit
    turns: bool = False  # they take tiles in turns; or else they share each one
    flipped: bool = False  # `b` is the left operand, as the matrix units want 64 rows of that

    def count(self, m: int, n: int) -> int:
        return math.ceil(m / self.m) * math.ceil(n / self.n)

    def band(self, m: int, n: int, k_bytes: int, multiprocessors: int) -> int:
        """How many rows of tiles to walk together. Neighbouring programs should share the larger operand's loads."""
        is_one_wave = self.count(m, n) <= multiprocessors
        if (m > n and is_one_wave) or (m >= 4 * n and n * k_bytes <= _CACHED_BYTES):
            return 1
        return 16 if self.n >= 2 * self.m else 8  # the tiles that run at once then make about a square

    def __str__(self) -> str:
        if self.teams:
            traits = [f"{self.teams}{'turns' if self.turns else 'teams'}", f"{self.stages}s"]
        else:
            traits = ["tma" if self.descriptors else "pointers", f"{self.warps}w", f"{self.stages}s"]
        traits += [f"resident{self.resident}"] * bool(self.resident) + ["halves"] * self.halves
        traits += ["pointer-stores"] * self.pointer_stores + ["flipped"] * self.flipped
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
TEAMS = (
    *(Tiles(m, n, 128, 4, 8, teams=2, turns=True) for m in (128, 64) for n in (128, 160, 192)),
    *(Tiles(128, n, 128, 4, 8, teams=2) for n in (64, 96, 128, 144, 160, 192, 256)),
    Tiles(256, 128, 128, 4, 8, teams=2),
    *(Tiles(192, n, 128, 4, 8, teams=3) for n in (64, 96, 128, 144, 160, 192)),
    *(Tiles(64, n, 256, 4, 8, teams=1) for n in (32, 48, 64, 96)),
    Tiles(64, 96, 128, 4, 5, teams=1),
    Tiles(64, 128, 128, 4, 4, teams=1),
    *(Tiles(m, 64, k_bytes, 4, 5, teams=1, flipped=True) for m in (8, 16, 32) for k_bytes in (256, 512)),
    *(Tiles(m, 128, 256, 4, 5, teams=2, flipped=True) for m in (8, 16, 32)),
)
BY_NAME = {str(tiles): tiles for tiles in (*HOPPER, *PORTABLE, *TEAMS)}
# Those of the template that still win some shapes where there are teams.
_BESIDE_TEAMS = (
    "128x256x128B-tma-8w-4s-resident1-halves",
    "64x128x256B-tma-4w-4s",
    "64x64x128B-tma-4w-3s-halves",
    "64x32x128B-pointers-4w-4s",
    "64x16x512B-tma-4w-5s",
    "16x16x256B-pointers-2w-4s",
)
QUANTIZING = BY_NAME["128x128x128B-2turns-8s"]  # larger ones run out of registers
_MOST_NEIGHBOURS = 32  # a thread holds a value of each
_OUTPUTS_PER_LOADED_ROW = 50  # in the time that a multiprocessor takes to load one more row of a tile
_NARROW_COLUMNS = 16  # what a narrow part costs beyond its width, as the left operand is read again for it
_EPILOGUE_BYTES = 64  # of k, which take as long as an epilogue


def ranked(m: int, n: int, k_bytes: int, multiprocessors: int, aligned_out: bool) -> list[Tiles]:
    """Where there are teams: the likeliest first, by the work of the busiest multiprocessor."""

    def cost(tiles: Tiles) -> float:
        waves = math.ceil(tiles.count(m, n) / multiprocessors)
        products = (
            tiles.m
            * (tiles.n + _NARROW_COLUMNS * bool(tiles.n % 64 and tiles.n > 64))
            / _OUTPUTS_PER_LOADED_ROW
        )
        loop = max(k_bytes, tiles.k_bytes) * max(products, tiles.m + tiles.n)
        return waves * loop + _EPILOGUE_BYTES * products * (1 if tiles.turns else waves)

    choices = [*TEAMS, *(BY_NAME[name] for name in _BESIDE_TEAMS if aligned_out)]
    return sorted((tiles for tiles in choices if not tiles.flipped or m <= tiles.m), key=cost)


def quantizes_in_epilogue(m: int, n: int, multiprocessors: int) -> bool:
    """A row's tiles must all run at once. With few turns, waiting for them costs more than a second kernel."""
    fits = n % 16 == 0 and QUANTIZING.count(1, n) <= min(multiprocessors, _MOST_NEIGHBOURS)
    return fits and QUANTIZING.count(m, n) >= 4 * multiprocessors


def candidates(batch: int, m: int, n: int, multiprocessors: int, descriptors: bool) -> list[Tiles]:
    """Leaves out tiles so large that most of the GPU idles, and so small that they reload too much."""
    choices = HOPPER if descriptors else PORTABLE
    areas = [tiles.m * tiles.n for tiles in choices]
    even_share = min(max(batch * m * n / multiprocessors, min(areas)), max(areas))
    return [tiles for tiles in choices if even_share / 5 <= tiles.m * tiles.n <= even_share * 5]
