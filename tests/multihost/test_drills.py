"""Runs over several hosts, which are network namespaces, while the network and the hosts fail."""

import importlib.util
import os
import shutil
import signal

import pytest

from benchmarks import hosts
from tests.multihost.test_join import join_command
from tests.support.harness import wait_for
from tests.support.relay import delaying_relay

pytestmark = pytest.mark.slow
needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="it needs the ray extra")


@pytest.fixture
def network():
    if os.geteuid() or not shutil.which("ip"):
        pytest.skip("it needs root and ip")
    with hosts.network(2) as made:
        yield made


def test_a_partition_that_heals_and_one_that_does_not(run, network):
    home, away = network.hosts
    run.start("--listen", f"{home.address}:2222", "--hang-timeout", 15, prefix=home.prefix)
    guest = run.spawn([*away.prefix, *join_command(run)])
    run.wait_for_updates("w-2000")
    assert away.address in run.process("w-2000").host
    assert run.a3c("restart", "w-2000").returncode == 0
    run.wait_for_restart("w-2000", 1)

    network.cut(away)
    run.wait_for_state("w-2000", "lost")
    run.wait_for_updates("w-0")
    network.heal(away)
    run.wait_for_restart("w-2000", 1)  # The same process goes on.

    network.cut(away)
    assert guest.wait(120) == 1 and f"nothing has come from {home.address}:2222" in run.output()
    run.wait_for_state("w-2000", "failed")
    assert "no contact with" in run.process("w-2000").last_error
    run.wait_for_updates("w-0")
    run.stop()


def test_a_guest_learns_alone_through_20_ms_of_delay(run):
    run.start("--listen", "127.0.0.1:0", "--max-push-rate", 10)
    run.signal("w-0", signal.SIGINT)
    run.wait_for_state("w-0", "stopped")
    with delaying_relay(run.status().listen, 0.02) as (address, relayed):
        guest = run.spawn(join_command(run, address))
        before = run.status().episodes
        wait_for(lambda: run.status().episodes > before + 100 and mean_reward(run) > 0.9)
        run.stop()
        assert guest.wait(60) == 0
    assert len(relayed) > 10**5 and b'"kind"' not in relayed and b"Faulty" not in relayed
    summed = [event.value for event in run.events().Scalars("diagnostics/gradients_per_push")]
    assert max(summed) > 1


def test_a_guest_fails_when_all_its_workers_have_and_when_the_run_has(run):
    run.start("--listen", "127.0.0.1:0")
    order = run.order("w-2000", "raise", "step", "always")
    assert run.spawn(join_command(run)).wait(150) == 1
    assert "every worker here has failed" in run.output() and "Traceback" in run.output()
    run.wait_for_state("w-2000", "failed")

    order.unlink()
    guest = run.spawn(join_command(run))
    run.wait_for_state("w-2000", "running")
    run.dir.rename(run.home / "moved")
    assert guest.wait(60) == 1 and "the run failed: the log directory" in run.output()
    assert run.child.wait(60) == 1 and not list(run.temp.glob("a3c-*"))


def mean_reward(run):
    """The environment pays 1 for action 1, and nothing for action 0."""
    last = [episode for episode in run.episodes() if episode["worker"] == 2000][-20:]
    return sum(e["return"] for e in last) / max(1, sum(e["length"] for e in last))


def start_on_ray(run, network, workers):
    (run.home / "node").mkdir()  # So the nodes cannot find the environment's module by themselves.
    ray = hosts.Ray(network.hosts[0], run.home / "node", run.env)
    for host in network.hosts:
        ray.start(host, cpus=1)
    run.env = ray.env
    flags = ["--ray-address", ray.address, "--hang-timeout", 20]
    run.start(*flags, mode="ray", workers=workers, prefix=network.hosts[0].prefix)
    return ray


@needs_ray
def test_on_ray_a_lost_node_is_named_and_its_worker_is_placed_again(run, network):
    ray, away = start_on_ray(run, network, 2), network.hosts[1]
    [name] = [p.name for p in run.status().processes if away.address in (p.host or "")]
    assert run.a3c("restart", name).returncode == 0
    run.wait_for_restart(name, 1)

    assert run.a3c("scale", 3).returncode == 0
    wait_for(lambda: "has 2 CPUs, and 3 workers need one each" in "".join(run.status().warnings))
    assert run.a3c("scale", 2).returncode == 0

    away.power_off()
    run.wait_for_state(name, "waiting")
    assert "Ray node was lost" in run.process(name).last_error
    run.wait_for_updates()
    ray.start(away, cpus=1)
    run.wait_for_restart(name, 2)

    assert run.a3c("stop").returncode == 0 and run.child.wait(60) == 0
    run.assert_sound()
    wait_for(lambda: not [p for p in run.processes() if "a3c_trainer" in " ".join(p.cmdline())])


@needs_ray
def test_a_lost_ray_head_ends_the_run_with_a_checkpoint_and_the_cause(run, network):
    start_on_ray(run, network, 1)
    [head] = [process for process in run.processes() if process.name() == "gcs_server"]
    head.kill()
    assert run.child.wait(300) == 1 and "cannot reach the Ray head" in run.output()
    assert run.saved().state["steps"] == run.status().steps > 0
