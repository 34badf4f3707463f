"""Trainers of several ranks, under a real orchestrator or the fake one."""

import itertools


def rank_environments(count, port=0):
    """What a launcher sets. Port 0 takes a free one, but two groups of one orchestrator must differ."""
    common = {"WORLD_SIZE": str(count), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    # They share a GPU, if there is one.
    nccl = {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    return [
        {**common, **nccl, "RANK": str(rank), "LOCAL_RANK": str(rank), "NCCL_HOSTID": f"rank-{rank}"}
        for rank in range(count)
    ]


class FakeRanks:
    """Starts ranks, and does for them what the pool does. Use it as one `Lease`.

    `start_worker` and `orchestrator` are the fixtures of fake_orchestrator.py. One group can load
    many runs, one after another.
    """

    def __init__(self, start_worker, orchestrator, count):
        self.workers = [start_worker(env=env) for env in rank_environments(count)]
        leases = [orchestrator.next_lease() for _ in range(count)]
        self.leases = sorted(leases, key=lambda lease: lease.request.rank.rank)
        self.epoch = self.leases[0].epoch
        self._loadings = itertools.count()

    def send(self, run="a", attempt=1, **command):
        ((kind, body),) = command.items()
        if kind in ("send_weights", "leave_weight_group"):
            return self.leases[0].send(run, attempt, **command)
        first = self.leases[0].request.rank
        place = {
            "group": str(next(self._loadings)),
            "ranks": len(self.leases),
            "meeting_host": first.meeting_host,
            "meeting_port": first.meeting_port,
        }
        for rank, lease in enumerate(self.leases):
            own = {key: value for key, value in body.items() if rank == 0 or key != "delivery"}
            if kind == "load_run" and len(self.leases) > 1:
                own |= {"rank": {**place, "rank": rank}, "trainer_epoch": self.epoch}
            lease.send(run, attempt, **{kind: own})

    def next_event(self):
        return self.leases[0].next_event(unless=self.leases[1:])

    def ask(self, run="a", attempt=1, **command):
        self.send(run, attempt, **command)
        event = self.next_event()
        if event.HasField("checkpoint_saved"):
            for lease in self.leases[1:]:
                event.MergeFrom(lease.next_event())
        assert not event.HasField("failure"), event.failure.message
        return getattr(event, event.WhichOneof("event"))
