"""FAISS's `IndexFlatIP` and `IVF,SQ8` in NumPy, with the same methods and the same codes."""

import numpy as np

_BLOCK = 4096  # points that are compared with the centroids at once
Found = tuple[np.ndarray, np.ndarray]  # scores and row numbers for one query, each (1, at most k), best first


class Flat:
    """Exact search by inner product."""

    def __init__(self, rows: np.ndarray) -> None:
        self._rows, self.ntotal = np.asarray(rows, np.float32), len(rows)

    def search(self, query: np.ndarray, k: int) -> Found:
        scores = self._rows @ query[0]
        best = _smallest(-scores, k)
        return scores[best][None], best[None]


class InvertedFile:
    """Search by distance. A code is the nearest centroid's number, then a byte an axis for the offset from it."""

    def __init__(self, centroids: np.ndarray, ranges: np.ndarray, probes: int) -> None:
        self._centroids, self._probes, self.ntotal = centroids, probes, 0
        self._low, self._width = np.split(ranges, 2)
        self._places = 256 ** np.arange(number_size(len(centroids)))

    def sa_encode(self, points: np.ndarray) -> np.ndarray:
        lists = _nearest(points, self._centroids)
        shares = (points - self._centroids[lists] - self._low) / np.where(self._width > 0, self._width, np.inf)
        return np.hstack([lists[:, None] // self._places % 256, 255 * shares.clip(0, 1)]).astype(np.uint8)

    def add_sa_codes(self, codes: np.ndarray) -> None:
        """Set all the codes at once."""
        numbers, self._codes = np.split(codes, [len(self._places)], axis=1)
        self._lists, self.ntotal = numbers @ self._places, len(codes)
        sizes = np.bincount(self._lists, minlength=len(self._centroids))
        self._members = np.split(np.argsort(self._lists, kind="stable"), np.cumsum(sizes)[:-1])

    def search(self, query: np.ndarray, k: int) -> Found:
        probed = _smallest(np.square(self._centroids - query).sum(1), self._probes)
        rows = np.concatenate([self._members[number] for number in probed])
        offsets = self._low + (self._codes[rows] + np.float32(0.5)) / 255 * self._width
        distances = np.square(self._centroids[self._lists[rows]] + offsets - query).sum(1)
        best = _smallest(distances, k)
        return distances[best][None], rows[best][None]


def fit(points: np.ndarray, lists: int, rounds: int) -> tuple[np.ndarray, np.ndarray]:
    """Centroids by k-means, and the offsets' ranges: each axis's lowest value, then each axis's width."""
    centroids = points[np.random.default_rng(0).choice(len(points), lists, replace=False)].astype(np.float32)
    for _ in range(rounds):
        owners, sums = _nearest(points, centroids), np.zeros_like(centroids)
        np.add.at(sums, owners, points)
        counts = np.bincount(owners, minlength=lists)
        centroids[counts > 0] = sums[counts > 0] / counts[counts > 0, None]
    offsets = points - centroids[_nearest(points, centroids)]
    return centroids, np.concatenate([offsets.min(0), np.ptp(offsets, axis=0)]).astype(np.float32)


def number_size(lists: int) -> int:
    """The bytes that a list's number takes."""
    return ((lists - 1).bit_length() + 7) // 8


def _nearest(points: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    halves = np.square(centroids).sum(1) / 2
    blocks = np.split(points, range(_BLOCK, len(points), _BLOCK))
    return np.concatenate([(halves - block @ centroids.T).argmin(1) for block in blocks])


def _smallest(values: np.ndarray, k: int) -> np.ndarray:
    chosen = np.sort(np.argpartition(values, k)[:k]) if k < len(values) else np.arange(len(values))
    return chosen[np.argsort(values[chosen], kind="stable")]
