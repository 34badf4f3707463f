"""The hash of published weights as docs/weights.md states it, from safetensors files, in NumPy."""

import json

import numpy as np


def _mix(z):
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return z ^ (z >> np.uint64(31))


def hash_of(*files):
    total = 0
    for file in files:
        data = file.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        for name, entry in json.loads(data[8:start]).items():
            if name == "__metadata__":
                continue
            begin, end = entry["data_offsets"]
            words = np.frombuffer(data[start + begin : start + end] + bytes((begin - end) % 64), "<u8")
            key = np.zeros(1, np.uint64)
            for letter in name.encode():
                key = _mix(key + np.uint64(letter))
            places = np.arange(len(words), dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
            total += int(_mix(words + key + places).sum())
    return f"{total % 2**64:016x}"
