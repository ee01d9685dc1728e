"""Cosine search with FAISS: exact when small, an inverted file when large, on the GPU if FAISS has one."""

from typing import Any

import numpy as np

APPROXIMATE_ABOVE = 50_000  # keys
PROBES = 16


class KeyIndex:
    def __init__(self, keys: np.ndarray) -> None:
        import faiss

        keys = np.ascontiguousarray(keys, np.float32)
        self.size, self.exact = len(keys), len(keys) <= APPROXIMATE_ABOVE
        if self.exact:
            self._index: Any = faiss.IndexFlatIP(keys.shape[1])
        else:
            lists = int(len(keys) ** 0.5)
            self._index = faiss.index_factory(keys.shape[1], f"IVF{lists},Flat", faiss.METRIC_INNER_PRODUCT)
            self._index.cp.niter, self._index.cp.max_points_per_centroid, self._index.nprobe = 8, 64, PROBES
            self._index.train(keys)
        self._index.add(keys)
        if not self.exact and faiss.get_num_gpus():
            self._index = faiss.index_cpu_to_all_gpus(self._index)

    def search(self, key: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of at most `k` keys, best first, and their similarities."""
        if not np.isfinite(key).all():
            raise ValueError("The search key is not finite.")
        similarities, rows = self._index.search(np.asarray(key, np.float32)[None], min(k, self.size))
        found = rows[0] >= 0  # FAISS pads with -1, which would index the last row
        return rows[0][found], similarities[0][found]
