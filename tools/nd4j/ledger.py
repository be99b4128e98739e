"""What the checks found, for the summary, the recorded pack and the manual."""

from collections import defaultdict


class Ledger:
    def __init__(self):
        # By direction: the ops that gave the right result, and the number of cases.
        self.ops, self.counts = defaultdict(set), defaultdict(int)
        self.faults = defaultdict(set)
        self.recordings = []

    def agreed(self, direction, op, recording=None, *, in_java=True):
        """`in_java` is False where the right result is not Java's."""
        if in_java:
            self.ops[direction].add(op)
            self.counts[direction] += 1
        if recording is not None:
            self.recordings.append(recording)

    def found_wrong(self, op, fault):
        self.faults[fault].add(op)

    def summary(self):
        """What is counted is ops, or else models or training configurations."""
        for direction, ops in self.ops.items():
            yield f"{direction}: {len(ops)} agree, in {self.counts[direction]} cases"
        wrong = set().union(*self.faults.values())
        yield f"upstream gets {len(wrong)} ops wrong in some case ({len(self.faults)} faults)"
