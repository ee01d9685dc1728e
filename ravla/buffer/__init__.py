"""The store of demonstrations, its caches and its search. Only `buffer` and `caches` load torch."""
