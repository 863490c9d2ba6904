"""What test_cluster.py runs inside a network namespace. It prints its findings as JSON."""

import fcntl
import json
import os
import socket
import struct
import sys
import threading
import time
from pathlib import Path

import ray
from ray.cluster_utils import Cluster

import spicegym
from experiments.data_simulation import instant, write_input
from support import Letters, eventually


class Slow(Letters):
    """Notes which nodes play. On the doomed one, it hangs once the first step is done."""

    def __init__(self, notes):
        super().__init__()
        self.notes = Path(notes)

    def respond(self, action):
        node = ray.get_runtime_context().get_node_id()
        (self.notes / node).touch()
        if (self.notes / f"doomed-{node}").exists() and (
            self.notes.parent / "run" / "metrics.jsonl"
        ).exists():
            (self.notes / "stuck").touch()
            time.sleep(300)
        return super().respond(action)


def bring_loopback_up():
    set_flags, up = 0x8914, 1
    with socket.socket() as control:
        fcntl.ioctl(control, set_flags, struct.pack("16sH14x", b"lo", up))


def main(model, folder, settings):
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    bring_loopback_up()
    notes = Path(folder, "notes")
    notes.mkdir()
    node = {"num_cpus": 1, "object_store_memory": 100 * 2**20}
    quick_to_notice = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
    cluster = Cluster(
        True, head_node_args={**node, "include_dashboard": False, "_system_config": quick_to_notice}
    )
    doomed = cluster.add_node(**node | {"num_cpus": 2})
    (notes / f"doomed-{doomed.node_id}").touch()

    def kill_node():
        assert eventually((notes / "stuck").exists, seconds=240)
        cluster.remove_node(doomed, allow_graceful=False)

    try:
        threading.Thread(target=kill_node, daemon=True).start()
        options = {"model": model, "ray": cluster.address, **json.loads(settings)}
        spicegym.recipes.train("grpo", out=f"{folder}/run", env=Slow, env_args={"notes": notes}, **options)
        reader = spicegym.llm.load(lambda _: f"Answer: {os.getpid()}")
        arguments = {"role": "challenger", "reasoner": reader, "attempts": 2, "guards": False}
        with spicegym.agents.Runner(
            "SPICE-Corpus-v0", "expert", env_args=arguments, ray=cluster.address
        ) as runner:
            children = [child for (episode, *_) in runner.collect(3) for child in episode.children]
        source = write_input(Path(folder, "documents.jsonl"), 4)
        data = {"model": instant, "input": source, "attempts": 1, "similarity": 1, "examiner": instant}
        made = [
            spicegym.recipes.make_data("autodata", out=f"{folder}/data-{name}", ray=address, **data).data
            for name, address in (("ray", cluster.address), ("alone", None))
        ]
        # Ray's health checks may take longer to give the node up than the run takes to finish without it.
        eventually(lambda: not all(node["Alive"] for node in ray.nodes()), seconds=120)
        findings = {
            "alive": sorted(node["Alive"] for node in ray.nodes()),
            "nodes_that_played": len(list(notes.glob("[0-9a-f]" * 56))),
            "data": [Path(file).read_text().splitlines() for file in made],
            "children_from_driver": [child.turns[0].action == f"Answer: {os.getpid()}" for child in children],
        }
        print(json.dumps(findings))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
