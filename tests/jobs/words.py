"""Counts the words of standard input and finds near misses among the commonest."""

import collections
import json
import re
import sys


def distance(first: str, second: str) -> int:
    row = list(range(len(second) + 1))
    for i, a in enumerate(first, 1):
        diagonal, row[0] = row[0], i
        for j, b in enumerate(second, 1):
            diagonal, row[j] = row[j], min(row[j] + 1, row[j - 1] + 1, diagonal + (a != b))
    return row[-1]


counts = collections.Counter(re.findall(r"[a-z]+", sys.stdin.read()))
common = [word for word, _ in counts.most_common(60)]
near = {word: sorted(other for other in common if 0 < distance(word, other) < 3) for word in common}
print(json.dumps({"words": counts.total(), "near": near}, indent=1, sort_keys=True))
