"""Errors, files, progress, devices, threads and processes."""
