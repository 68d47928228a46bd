"""Several hosts on one machine, as network namespaces with no route out. It needs root."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple


class Host(NamedTuple):
    namespace: str
    address: str

    @property
    def prefix(self) -> list[str]:
        """Put this before a command to run it there."""
        return ["ip", "netns", "exec", self.namespace]

    def ip(self, words: str) -> None:
        subprocess.run(["ip", "-n", self.namespace, *words.split()], check=True)

    def power_off(self) -> None:
        """Kill all that runs there, which only we can have started."""
        while pids := subprocess.check_output(["ip", "netns", "pids", self.namespace]).split():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            time.sleep(0.05)


class Network:
    """The first host holds the switch."""

    def __init__(self, hosts: list[Host]) -> None:
        self.hosts = hosts

    def cut(self, host: Host) -> None:
        """Its packets vanish, and it is not told."""
        self.hosts[0].ip(f"link set port{self.hosts.index(host)} nomaster")

    def heal(self, host: Host) -> None:
        self.hosts[0].ip(f"link set port{self.hosts.index(host)} master eth0")


@contextlib.contextmanager
def network(count: int) -> Iterator[Network]:
    hosts = [Host(f"a3c-{uuid.uuid4().hex[:8]}", f"10.77.0.{n + 1}") for n in range(count)]
    with contextlib.ExitStack() as cleaning:
        for number, host in enumerate(hosts):
            subprocess.run(["ip", "netns", "add", host.namespace], check=True)
            cleaning.callback(subprocess.run, ["ip", "netns", "delete", host.namespace])
            cleaning.callback(host.power_off)
            if number:
                host.ip(f"link add eth0 type veth peer port{number} netns {hosts[0].namespace}")
                hosts[0].ip(f"link set port{number} up master eth0")
            else:
                host.ip("link add eth0 address 02:00:00:00:00:01 type bridge")
            host.ip(f"address add {host.address}/24 dev eth0")
            host.ip("link set eth0 up")
            host.ip("link set lo up")
        yield Network(hosts)


class Ray:
    """A cluster on such hosts. It reports to nobody, and asks no cloud who it is."""

    def __init__(self, head: Host, home: Path, env: dict[str, str]) -> None:
        self.address, self._head, self._home = f"{head.address}:6379", head, home
        # Where this file exists, Ray does not ask the clouds' metadata addresses.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        self.env = {name: value for name, value in env.items() if "proxy" not in name.lower()} | {
            "HOME": str(home),
            "RAY_USAGE_STATS_ENABLED": "0",
            # Even then it sends one report. This address is inside the namespace.
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": uuid.uuid4().hex,
        }

    def start(self, host: Host, cpus: int) -> None:
        command = [str(Path(sys.executable).with_name("ray")), "start", f"--num-cpus={cpus}"]
        command += [f"--node-ip-address={host.address}", "--disable-usage-stats"]
        command += ["--object-store-memory=100000000"]
        is_head = host == self._head
        command += (
            ["--head", "--include-dashboard=false"] if is_head else [f"--address={self.address}"]
        )
        with tempfile.TemporaryFile("w+") as output:
            options = {"env": self.env, "cwd": self._home, "stdout": output, "stderr": output}
            if subprocess.run([*host.prefix, *command], **options).returncode:
                output.seek(0)
                raise RuntimeError(output.read())
