"""Does the working tree learn exactly what an earlier commit learned?

    python -m benchmarks.same_weights COMMIT [--only NAME...] [--keep DIR]

Both train the same short seeded runs in serial mode, and their final checkpoints are compared bit
for bit. The exit code is 1 if any differ. Each run takes some seconds of one core.
"""

import argparse
import hashlib
import importlib.metadata
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from safetensors.numpy import load_file

ROOT = Path(__file__).resolve().parents[1]
COMPARED = ("weights", "adam/", "observations/", "rewards/")
LIBRARIES = ("tensorflow", "tensorflow-cpu", "keras", "numpy", "gymnasium", "ale-py")
CARTPOLE = "-e CartPole-v1 --max-steps 8000 --wrapper gymnasium:Wrapper"  # So, plain copies.
PONG = "-e PongDeterministic-v3 --max-steps 3000"
CASES = {
    "a3c-cartpole": CARTPOLE,
    "a3c-pong": PONG,
    "impala-cartpole": f"{CARTPOLE} --algo impala",
    "impala-pong": f"{PONG} --algo impala",
    "apex-cartpole": f"{CARTPOLE} --algo apex --replay-start 1000",
    "apex-pong": f"{PONG} --algo apex --replay-start 500",
    "classic-pong": "-e PongDeterministic-v3 --max-steps 1200 --preset classic",
    "a3c-lstm": f"{CARTPOLE} --lstm",
    "impala-lstm": f"{CARTPOLE} --algo impala --lstm",
    "pendulum": "-e Pendulum-v1 --max-steps 8000",
    "sac": "-e Pendulum-v1 --max-steps 1300 --algo sac",
    "masks": "-e Taxi-v4 --max-steps 4000",
    "late-schedule": f"{CARTPOLE} --halving-updates 2",
}


def train(tree: Path, case: str, result: Path) -> None:
    """Run one case with the code in `tree`, and leave its final checkpoint at `result`."""
    result.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=result.parent) as log_dir:
        flags = f"{CASES[case]} -m serial -w 1 --seed 1".split()
        command = [sys.executable, "train.py", "-l", log_dir, *flags]
        env = {**os.environ, "PYTHONPATH": str(tree)}  # Ahead of any installed copy.
        done = subprocess.run(command, cwd=tree, env=env, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{case} failed in {tree}:\n{done.stdout}{done.stderr}")
        max(Path(log_dir).glob("checkpoints/step-*.safetensors")).replace(result)


def differences(first: Path, second: Path) -> list[str]:
    """The arrays that are not the same in two checkpoints, or that only one of them has."""
    a, b = (
        {name: (x.dtype, x.shape, x.tobytes()) for name, x in load_file(path).items()}
        for path in (first, second)
    )
    return sorted(
        name for name in a | b if name.startswith(COMPARED) and a.get(name) != b.get(name)
    )


def cache_name(case: str) -> str:
    """A kept result is of no use once the case or the numerical libraries have changed."""
    found = (d for name in LIBRARIES for d in importlib.metadata.distributions(name=name))
    key = repr((CASES[case], sorted({(d.name, d.version) for d in found})))
    return f"{case}-{hashlib.sha256(key.encode()).hexdigest()[:8]}.safetensors"


def git(*arguments: str) -> bytes:
    done = subprocess.run(["git", *arguments], cwd=ROOT, stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(2)  # Git has said why.
    return done.stdout


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("commit", metavar="COMMIT")
    add("--only", nargs="+", choices=CASES, default=CASES, metavar="NAME", help=", ".join(CASES))
    add("--keep", type=Path, metavar="DIR", help="keep COMMIT's results here, and use them again")
    given = parser.parse_args()
    commit = git("rev-parse", "--verify", f"{given.commit}^{{commit}}").decode().strip()

    any_differ = False
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (tree := scratch / "tree").mkdir()
        subprocess.run(["tar", "-x"], cwd=tree, input=git("archive", commit), check=True)
        for case in given.only:
            theirs = (given.keep or scratch).absolute() / commit / cache_name(case)
            if not theirs.exists():
                train(tree, case, theirs)
            train(ROOT, case, ours := scratch / "ours.safetensors")
            names = differences(theirs, ours)
            print(f"{case:16}", f"DIFFERS in {', '.join(names)}" if names else "same", flush=True)
            any_differ |= bool(names)
    return int(any_differ)


if __name__ == "__main__":
    sys.exit(main())
