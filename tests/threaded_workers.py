"""The workers' own code in threads, since starting real ones for every case would be slow."""

import pickle
from concurrent.futures import Future, as_completed
from threading import Thread

import numpy as np
from processes import PATIENCE

from samediff.training.distributed.collectives import Communicator
from samediff.training.distributed.programs import merge_output
from samediff.training.distributed.replica import Job, Replica, StepRequest
from samediff.training.distributed.shards import FeedChecker, concatenate_pieces, shard_batch


class ThreadedWorkers:
    def __init__(self, sd, count, losses, config, outputs=(), backend=None):
        self._graph, self._ticket = sd._graph, 0
        self._order = StepRequest.of(self._graph)
        # By the first worker, in the last call.
        self.rounds, self.bytes_sent = set(), 0
        self._exchanges = [Communicator(rank, count, self._send) for rank in range(count)]
        job = pickle.dumps(Job(self._graph, list(losses), list(outputs), config, backend))
        self.replicas = [Replica(pickle.loads(job), each) for each in self._exchanges]

    def _send(self, ranks, key, arrays):
        topic, sender = key
        if sender == 0:
            self.rounds.add(topic[1])
            self.bytes_sent += len(ranks) * sum(x.nbytes for x in arrays)
        for rank in ranks:
            self._exchanges[rank].deliver(key, [x.copy() for x in arrays])

    def run(self, feeds, outputs=None):
        """A step, or else those outputs: the first worker's report, and the outputs joined."""
        self._ticket, self.rounds, self.bytes_sent = self._ticket + 1, set(), 0
        order = self._order if outputs is None else StepRequest.of(self._graph, tuple(outputs))
        fed = {self._graph.find(name): x for name, x in feeds.items()}
        shards, _ = shard_batch(
            FeedChecker(self._graph, list(fed), list(fed)).arrays(fed),
            len(self.replicas),
            lambda arrays: arrays,
        )
        calls = [
            _started(
                replica.work, self._ticket, order, shard, concatenate_pieces(list(shard.pieces))
            )
            for replica, shard in zip(self.replicas, shards, strict=True)
        ]
        for call in as_completed(calls, PATIENCE):
            call.result()
        reports = [call.result() for call in calls]
        self._order, parts = reports[0].next_request, [x.result.outputs for x in reports]
        return reports[0], {name: merge_output([x[name] for x in parts]) for name in parts[0]}

    def arrays(self, names):
        first, *others = (replica.snapshot(names).arrays for replica in self.replicas)
        for other in others:
            np.testing.assert_equal(other, first)
        return first


def _started(function, *arguments):
    """In a daemon, since a worker waits for ever for one that has failed."""
    future = Future()

    def run():
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
