import subprocess
import sys


def test_tensorflow_loads_after_an_environment_has_imported_scipy():
    code = "import scipy; from a3c_trainer.system import tensorflow_setup; tensorflow_setup.load()"
    subprocess.run([sys.executable, "-c", code], check=True)
