"""examples/slurm.sbatch under real Slurm, on two nodes that are network namespaces."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from benchmarks import hosts
from tests.support.harness import ROOT, wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost=n0
SlurmUser=root
AuthInfo=socket={temp}/munge,cred_expire=10
StateSaveLocation={temp}
SlurmdSpoolDir={temp}/%n
SlurmctldPidFile={temp}/ctld.pid
SlurmdPidFile={temp}/%n.pid
ProctrackType=proctrack/linuxproc
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName=n[0-1] CPUs=1
PartitionName=all Nodes=ALL Default=YES
"""


@pytest.mark.slow
@pytest.mark.skipif(os.geteuid() or not shutil.which("slurmd"), reason="it needs root and Slurm")
def test_a_job_saves_before_its_time_limit_and_resumes_when_requeued(run):
    (run.temp / "slurm.conf").write_text(CONFIGURATION.format(temp=run.temp))
    (run.temp / "hosts").write_text("127.0.0.1 localhost\n10.77.0.1 n0\n10.77.0.2 n1\n")
    (run.temp / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")  # It must load one.
    for node in ("n0", "n1"):
        (run.temp / node).mkdir()
    (run.temp / "key").write_bytes(os.urandom(64))
    run.env["SLURM_CONF"] = str(run.temp / "slurm.conf")
    run.env["PATH"] = f"{Path(sys.executable).parent}:{run.env['PATH']}"
    with hosts.network(2) as network:

        def on(node, *command):
            naming = 'hostname "$0" && mount --bind "$1" /etc/hosts && shift && exec "$@"'
            named = ["unshare", "-um", "sh", "-c", naming, f"n{node}", run.temp / "hosts"]
            return [*network.hosts[node].prefix, *named, *command]

        files = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        run.spawn(on(0, "munged", "-Ff", *(f"--{k}={run.temp / v}" for k, v in files.items())))
        wait_for((run.temp / "munge").exists)
        for node, daemon in ((0, "slurmctld"), (0, "slurmd"), (1, "slurmd")):
            run.spawn(on(node, daemon, "-D"))
        wait_for(lambda: run.call(on(0, "sinfo", "-ho%D %t")).stdout == "2 idle\n")

        job = ["--nodes=2", "--cpus-per-task=1", "--time=3", "--signal=B:USR1@110"]
        job += [f"--output={run.home / 'output'}", ROOT / "examples" / "slurm.sbatch", run.dir]
        flags = ["-e", "faulty:Faulty-v0", "--env-kwargs", json.dumps({"pause": 0.005})]
        done = run.call(on(0, "sbatch", *job, *flags, "--no-tensorboard"))
        assert done.returncode == 0, done.stderr
        run.wait_for_updates("w-2000")
        assert run.process("w-2000").host == "n1 (10.77.0.2)"

        end = wait_for(lambda: (now := run.status()).has_ended and now)
        assert end.state == "stopped" and run.saved().state["steps"] == end.steps
        wait_for(lambda: f"from step {end.steps:,}" in run.output(), timeout=300)
        run.wait_for_state("w-2000", "running")
        assert run.a3c("stop").returncode == 0
        wait_for(lambda: not run.call(on(0, "squeue", "-h")).stdout)


def test_a_cancelled_job_waits_for_its_final_checkpoint(run):
    (a3c := run.control / "a3c").write_text(
        "#!/bin/bash\n"
        "[[ $1 == train ]] || exit 2\n"
        "trap 'touch saving; until [[ -e may-end ]]; do sleep 0.1; done; exit 130' TERM\n"
        "touch started; while true; do sleep 0.1; done\n"
    )
    a3c.chmod(0o755)
    run.env |= {"SLURM_CPUS_PER_TASK": "1", "SLURM_JOB_NUM_NODES": "1"}
    run.env["PATH"] = f"{run.control}:{run.env['PATH']}"
    job = run.spawn(["bash", ROOT / "examples" / "slurm.sbatch", run.dir])
    wait_for((run.home / "started").exists)
    job.terminate()
    wait_for(lambda: (run.home / "saving").exists() or job.poll() is not None)
    job.terminate()
    (run.home / "may-end").touch()
    assert job.wait(60) == 130  # The trainer's own code, so the script has waited for it.
