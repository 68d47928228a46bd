import os
import subprocess
import sys

from tests.support.harness import ROOT


def test_tensorflow_loads_after_an_environment_has_imported_scipy():
    code = "import scipy; from a3c_trainer.system import tensorflow_setup; tensorflow_setup.load()"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_load_is_quiet_and_would_leave_a_gpu_its_memory():
    script = f"""if True:
        import os, a3c_trainer
        policy = a3c_trainer.load({str(ROOT / "tests/logs/format-4/apex")!r})
        policy.act(policy.make_env().reset()[0])
        print(os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True)
    assert (done.stdout, done.stderr) == (b"true\n", b"")
