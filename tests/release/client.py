"""A user's script for the first release, which uses all that it made public.

    python client.py CHECKOUT

Run it in an empty directory, beside beacon.py. It must keep passing as it is: add to it, but do not
adapt it to a change. It leans on no wording beyond the names that a message must mention.
"""

import contextlib
import io
import json
import os
import re
import shlex
import signal
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

import a3c_trainer
from a3c_trainer import RunError, UsageError

CHECKOUT = Path(sys.argv[1])
A3C = [sys.executable, "-m", "a3c_trainer"]
TRAIN = [sys.executable, CHECKOUT / "train.py"]
WORKER = [sys.executable, CHECKOUT / "worker.py"]
APEX_CONFIG = CHECKOUT / "tests/logs/format-4/apex/config.json"
BEACON = "beacon:Beacon-v0"
PATIENCE = 150  # Seconds. Only a failure waits this long.

STATUS_KEYS = """state reason steps updates episodes seconds score steps_per_second warnings
    tensorboard listen tmux_session processes"""
PROCESS_KEYS = (
    "name pid state restarts steps updates last_error last_death host dropped_steps remote"
)

# Every setting that one launch can have, and what config.json then says. Ape-X's have no effect.
FLAGS = {
    "--env-id beacon:Beacon-v0": BEACON,
    """--env-kwargs '{"length": 5}'""": {"length": 5},
    "--num-workers 1": 1,
    "--remotes none": None,
    "--total-envs 3": 3,
    "--envs-per-worker 2": 2,
    "--mode tmux": "tmux",
    "--algo a3c": "a3c",
    "--preset fast": "fast",
    "--seed 1_000": 1000,
    "--init-from none": None,
    "--ray-address none": None,
    "--max-push-rate 50": 50,
    "--max-steps 1e9": 10**9,
    "--max-seconds 1e6": 10**6,
    "--target-score 5.5": 5.5,
    "--checkpoint-every 7": 7,
    "--hang-timeout=200": 200,
    "--no-tensorboard": False,
    "--tensorboard-port 0": 0,
    "--no-visualise": False,
    "--no-flatten": False,
    "--no-colour": False,
    "--frame-size 16": 16,
    "--frame-stack 3": 3,
    "--crop 2:22": "2:22",
    "--no-normalise": False,
    "--no-frame-differences": False,
    "--clip-rewards": True,
    "--no-normalise-rewards": False,
    "--no-life-ends-return": False,
    "--model none": None,
    "--no-lstm": False,
    "--convolutions 4:4:2,5:3:2": "4:4:2,5:3:2",
    "--hidden-size 9": 9,
    "--rollout-length 10": 10,
    "--gamma 0.9": 0.9,
    "--gae-lambda 1": 1,
    "--entropy-weight 0.03": 0.03,
    "--value-weight 0.4": 0.4,
    "--ratio-clip 0": 0,
    "--no-normalise-advantages": False,
    "--reuse 1.5": 1.5,
    "--replay-steps 2e2": 200,
    "--priority 0.5": 0.5,
    "--batch-size 30": 30,
    "--staleness none": None,
    "--max-staleness 50": 50,
    "--learning-rate 1e-3": 0.001,
    "--warmup-updates 0": 0,
    "--halving-updates None": None,
    "--final-rate 0.2": 0.2,
    "--adam-beta1 0.8": 0.8,
    "--adam-beta2 0.95": 0.95,
    "--adam-epsilon 1e-5": 1e-5,
    "--max-grad-norm 5": 5,
    "--exploration 0.3": 0.3,
    "--n-step 3": 3,
    "--target-updates 11": 11,
    "--replay-start 12": 12,
}


def call(program, arguments="", code=0):
    """Returns what it printed; if it is to fail, what it said on stderr."""
    command = [*program, *shlex.split(arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert done.returncode == code, f"{command}: {done.returncode}\n{done.stdout}{done.stderr}"
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr if code else done.stdout


@contextlib.contextmanager
def background(program, arguments):
    command = [*program, *shlex.split(arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def raises(kind, mention=""):
    try:
        yield
    except kind as error:
        assert mention in str(error), error
        assert kind is not RunError or not isinstance(error, UsageError), error
    else:
        raise AssertionError(f"there was no {kind.__name__}")


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return value


def status(log_dir):
    return json.loads(call(A3C, f"status {log_dir} --json"))


def processes(log_dir):
    return {process["name"]: process for process in status(log_dir)["processes"]}


def assert_settings(log_dir, **expected):
    config = json.loads(Path(log_dir, "config.json").read_text())
    wrong = {k: config.get(k, "missing") for k, v in expected.items() if config.get(k, ...) != v}
    assert not wrong, wrong


def planned(program, arguments):
    """The processes that a dry run names."""
    return set(re.findall(r"^(ps|learner|tb|w-\d+): ", call(program, arguments), re.MULTILINE))


def importing():
    assert {"RunError", "UsageError", "connect", "evaluate", "fit", "load"} <= {
        *a3c_trainer.__all__
    }
    assert issubclass(UsageError, RunError) and issubclass(RunError, Exception)
    assert not {"numpy", "tensorflow"} & sys.modules.keys()


def fitting():
    with contextlib.redirect_stdout(io.StringIO()) as progress:
        run = a3c_trainer.fit(BEACON, "run", num_workers=1, env_kwargs={"length": 8}, max_steps=999)
    assert progress.getvalue()
    assert_settings("run", mode="child", tensorboard=False, max_steps=999)
    assert json.loads(Path("run/config.json").read_text())["format_version"] >= 4
    assert run.log_dir == Path("run").absolute()
    assert run.state == "finished" and "max-steps" in run.reason
    assert run.steps >= 999 and run.episodes >= 20 and 0 <= run.score <= 8 and run.seconds > 0
    now = status("run")
    for name in ("state", "reason", "steps", "episodes", "score", "seconds"):
        assert getattr(run, name) == now[name], name
    assert "finished" in call(A3C, "status run")

    episodes = list(map(json.loads, Path("run/episodes.jsonl").read_text().splitlines()))
    assert len(episodes) == run.episodes
    assert episodes[0].keys() >= {"step", "seconds", "worker", "return", "length"}
    assert (episodes[0]["worker"], episodes[0]["length"]) == (0, 8)
    # The changelog's one break of this script: the score was the mean of the last 20 to finish.
    assert abs(statistics.fmean(e["return"] for e in episodes[-100:]) - run.score) < 0.5
    for name in ("a3c.ps.out", "a3c.w-0.out", "a3c.supervisor.out", "checkpoints/best.safetensors"):
        assert Path("run", name).exists(), name
    assert list(Path("run/events").glob("*tfevents*"))
    call(["run/cmd.sh"])  # It has met its limit, so there is nothing to do.
    assert status("run")["steps"] == run.steps


def fitting_in_this_process():
    Path("my.toml").write_text(
        'max-steps = 1e6\nhalving_updates = "none"\ngamma = 0.5\nhidden-size = 5\n'
        "env-kwargs = { sutton_barto_reward = false }\n"
    )
    run = a3c_trainer.fit(
        env_id="CartPole-v1",
        log_dir=Path("serial"),
        config="my.toml",
        mode="serial",
        model="beacon:network",
        gamma=0.9,
        target_score=1,
        max_seconds=None,
        normalise=False,
        n_step=3,
    )
    assert run.state == "finished" and "target-score" in run.reason and run.score >= 1
    assert_settings("serial", max_steps=10**6, halving_updates=None, hidden_size=5, gamma=0.9)
    assert_settings("serial", env_kwargs={"sutton_barto_reward": False}, normalise=False, n_step=3)

    heir = a3c_trainer.fit("CartPole-v1", "heir", init_from=run.log_dir, mode="serial", max_steps=1)
    assert heir.state == "finished"
    assert_settings("heir", model="beacon:network", normalise=False, gamma=0.99)

    a3c_trainer.fit("CartPole-v1", "twin", config=APEX_CONFIG, mode="serial", max_steps=1)
    theirs = json.loads(APEX_CONFIG.read_text())
    left_out = ("format_version", "import_paths", "old_scaling", "max_steps")
    assert_settings("twin", **{k: v for k, v in theirs.items() if k not in left_out})


def failing():
    with raises(UsageError, "Nothing-v0"):
        a3c_trainer.fit("Nothing-v0", "refused")
    with raises(UsageError, "gamma"):
        a3c_trainer.fit(BEACON, "refused", gamma=2)
    with raises(UsageError, "gama"):
        a3c_trainer.fit(BEACON, "refused", gama=0.5)
    with raises(UsageError, "hidden-size"):
        a3c_trainer.fit("CartPole-v1", "serial", mode="serial", hidden_size=6)
    with raises(UsageError):
        a3c_trainer.load("refused")
    with raises(UsageError, "worst"):
        a3c_trainer.load("run", "worst")
    with raises(UsageError, "episodes"):
        a3c_trainer.evaluate("run", episodes=0)
    with raises(UsageError):
        a3c_trainer.connect("CartPole-v1")
    with raises(RunError):
        a3c_trainer.fit(BEACON, "refused", env_kwargs={"breaks_at": 1})
    assert not Path("refused").exists()

    Path("cut.safetensors").write_bytes(Path("run/checkpoints/best.safetensors").read_bytes()[:-9])
    with raises(RunError, "cut.safetensors"):
        a3c_trainer.load("run", "cut.safetensors")
    assert "cut.safetensors" in call(A3C, "evaluate run --checkpoint cut.safetensors", code=1)


def playing():
    policy, steps = a3c_trainer.load("run"), status("run")["steps"]
    assert policy.steps == steps
    assert a3c_trainer.load(log_dir=Path("run"), checkpoint=steps).steps == steps
    best = a3c_trainer.load("run", "best")
    assert a3c_trainer.load("run", Path("run/checkpoints/best.safetensors")).steps == best.steps

    def actions(seed, **options):
        with policy.make_env(length=50) as env:
            observation, _ = env.reset(seed=0)
            policy.reset(seed=seed)
            taken, has_ended = [], False
            while not has_ended:
                taken.append(policy.act(observation, **options))
                assert env.action_space.contains(taken[-1])
                observation, _, has_ended, *_ = env.step(taken[-1])
        return taken

    assert len(actions(None)) == 50
    assert actions(1) == actions(1, greedy=False) != actions(2)
    assert actions(1, greedy=True) == actions(2, greedy=True)
    observation, _ = policy.make_env().reset()
    with raises(ValueError):
        policy.act(observation={**observation, "camera": observation["camera"][:5]})

    result = a3c_trainer.evaluate(policy)
    assert (result.lengths, result.cut, result.steps) == ([8] * 10, [False] * 10, steps)
    assert result.interval[0] <= result.mean == statistics.fmean(result.returns)
    assert result.mean <= result.interval[1]
    assert a3c_trainer.evaluate("run", 10, seed=0).returns == result.returns
    assert a3c_trainer.evaluate(policy, seed=1).returns != result.returns
    assert a3c_trainer.evaluate(Path("run"), 1, video=Path("one.gif")).interval is None
    assert Path("one.gif").read_bytes().startswith(b"GIF")

    ours = a3c_trainer.evaluate(policy=best, episodes=4, greedy=True, seed=3, max_episode_steps=6)
    assert (ours.lengths, ours.cut) == ([6] * 4, [True] * 4)
    flags = "--checkpoint best --episodes 4 --greedy --seed 3 --max-episode-steps 6"
    theirs = json.loads(call(A3C, f"evaluate run {flags} --json --video four.mp4 --visualise"))
    for name in ("returns", "lengths", "cut", "mean", "interval", "steps"):
        assert theirs[name] == json.loads(json.dumps(getattr(ours, name))), name
    assert b"ftyp" in Path("four.mp4").read_bytes()[:16]


def exporting():
    policy = a3c_trainer.load("serial", "best")
    policy.export(directory="ours")
    call(A3C, "export serial --checkpoint best -o theirs")
    assert "no-run" in call(A3C, "export no-run --output theirs", code=2)
    import tensorflow as tf

    for directory in ("ours", "theirs"):
        model, env = tf.saved_model.load(directory), policy.make_env()
        assert {"serving_default", "greedy"} <= model.signatures.keys()
        step = {"state": model.initial_state()}
        observation, _ = env.reset(seed=0)
        policy.reset()
        assert model.sample(observation, step["state"])["action"].numpy() in (0, 1)
        for _ in range(5):
            step = model.greedy(observation, step["state"])
            assert step["action"].numpy() == policy.act(observation, greedy=True)
            assert step["value"].shape == ()
            observation, *_ = env.step(step["action"].numpy())


def plotting():
    call(A3C, "plot run serial -o curves.svg --x seconds --window 5 --separate")
    assert "<svg" in Path("curves.svg").read_text()
    assert ".png" in call(A3C, "plot run -x steps --output curves.txt", code=2)


def dry_runs():
    switches = """--tensorboard --visualise --flatten --colour --normalise --frame-differences
        --no-clip-rewards --normalise-rewards --life-ends-return --lstm --normalise-advantages"""
    flags = f"-n -l dry -e {BEACON} -w 2 -m nohup --algo impala --learning 1e-3 {switches}"
    assert planned(TRAIN, flags) == {"ps", "learner", "tb", "w-0", "w-1"}
    flags = """train --dry-run --log-dir dry --preset classic --num-workers 1 --mode child -r 1
        --no-tensorboard --max-seconds none --target-score -21 --envs-per-worker none --crop all
        --staleness 1.5 --halving-updates 1e3"""
    assert "PongDeterministic-v3" in (printed := call(A3C, flags)) and "w-0: " in printed

    Path("all.toml").write_text('env-id = "Pendulum-v1"\nlog-dir = "dry"\nnum_workers = 3\n')
    printed = call(TRAIN, "-n --config all.toml -w 2")
    assert "Pendulum-v1" in printed and str(Path("dry").absolute()) in printed
    assert "w-1: " in printed and "w-2: " not in printed
    flags = f"-n -l dry --config {shlex.quote(str(APEX_CONFIG))}"
    assert planned(TRAIN, flags) == {"ps", "learner", "w-0"}
    flags = "-n -l dry -m serial --init-from run/checkpoints/best.safetensors"
    assert planned(TRAIN, flags) == set()

    for flags, mention in {
        "--gama 0.5": "--gamma",
        "--max-steps 1.5": "--max-steps",
        "--env-kwargs nonsense": "--env-kwargs",
        "--model nonsense": "--model",
        "--config absent.toml": "absent.toml",
        "-e CartPole-v1 -m ray": "--ray-address",
        "--ray-address nonsense": "--ray-address",
        "-e Pendulum-v1 --algo apex": "Discrete",
    }.items():
        assert mention in call(TRAIN, f"-n -l dry {flags}", code=2), flags
    assert not Path("dry").exists()

    assert "--learning-rate" in call(TRAIN, "--help")
    commands = "train status stop restart scale evaluate plot export join serve worker"
    assert set(commands.split()) <= set(call(A3C, "--help").split())
    assert "status" in call(A3C, "stats", code=2)


def live_run():
    call(TRAIN, f"--log-dir live --listen 127.0.0.1:0 {' '.join(FLAGS)}")
    names = (re.match("--(?:no-)?([^ =]+)", flag)[1].replace("-", "_") for flag in FLAGS)
    assert_settings("live", **dict(zip(names, FLAGS.values(), strict=True)))
    now = status("live")
    assert now.keys() >= set(STATUS_KEYS.split())
    assert all(process.keys() >= set(PROCESS_KEYS.split()) for process in now["processes"])
    assert (now["state"], now["tmux_session"], now["tensorboard"]) == ("running", "a3c", None)
    assert now["updates"] > 0 and now["listen"].startswith("127.0.0.1:")
    windows = call(["tmux"], "list-windows -t =a3c -F '#W'").split()
    assert {"status", "ps", "w-0"} <= set(windows)

    # Without its server the worker waits, and leaves the processor to what follows.
    os.kill(processes("live")["ps"]["pid"], signal.SIGINT)
    wait_for(lambda: processes("live")["ps"]["state"] == "stopped")
    call(TRAIN, "-l live", code=2)
    for flags, mention in {
        "--env-id CartPole-v1": "--env-id",
        "--num-workers 7": "--num-workers",
        "--visualise": "--visualise",
        "--remotes vnc://127.0.0.1:1+2": "--remotes",
        "--job-name worker --task 0 --verbose": "w-0",
        "--job-name learner": "learner",
    }.items():
        assert mention in call(WORKER, f"--log-dir live {flags}", code=2), flags
    assert "w-5" in call(A3C, "worker --log-dir live --task 5", code=2)
    assert "w-5" in call(A3C, "restart live w-5", code=2)

    assert "my.toml" in call(A3C, f"join {now['listen']} --key-file my.toml -w 1", code=2)
    with socket.socket() as deaf:  # It holds a port on which nothing listens.
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        flags = "--key-file live/join.key --num-workers 1 --wait 1"
        assert address in call(A3C, f"join {address} {flags}", code=1)

    call(A3C, "scale live 2")
    wait_for(lambda: "w-1" in processes("live"))
    call(A3C, "scale live 1")
    wait_for(lambda: "w-1" not in processes("live"))
    before = processes("live")["gate"]["pid"]
    call(A3C, "restart live gate")
    assert processes("live")["gate"]["pid"] != before

    flags = f"--log-dir live --job-name ps --task 0 --env-id {BEACON} --num-workers 1 -r 1 -v"
    with background(WORKER, flags) as by_hand:
        wait_for(lambda: processes("live")["ps"]["state"] == "running")
        assert by_hand.poll() is None
        call(A3C, "stop live")
        by_hand.wait(PATIENCE)
    end = status("live")
    assert end["state"] == "stopped"
    assert Path(f"live/checkpoints/step-{end['steps']:012}.safetensors").exists()
    call(["sh", "-c", ". live/kill.sh"])
    call(A3C, "scale live 2", code=2)


def real_time():
    env_id = "beacon:gym-core.Beacon-v0"

    def play_on(env):
        picture, _ = env.reset()
        assert picture.shape == env.observation_space.shape == (24, 24, 3)
        assert env.action_space.n == 3
        for _ in range(15):  # Fewer than an episode has without its kwargs.
            picture, reward, terminated, truncated, info = env.step(0)
            assert reward >= 0 and not truncated and isinstance(info, dict)
            if terminated:
                return
        raise AssertionError("the episode did not end")

    with a3c_trainer.connect(env_id, length=4) as env:
        play_on(env)

    flags = """--env-kwargs '{"length": 4}' --host 127.0.0.1 --vnc-port 0 --rewarder-port 0"""
    with background(A3C, f"serve {BEACON} {flags}") as server:
        remote = next(m[0] for line in server.stdout if (m := re.search(r"vnc://[\d.:+]+", line)))
        flags = f"-n -l dry -e {env_id} --remotes {remote}?password=openai --no-tensorboard"
        assert planned(TRAIN, flags) == {"ps", "w-0"}
        with a3c_trainer.connect(env_id=env_id, remote=remote, timeout=PATIENCE) as env:
            play_on(env)
            env.reset()
            server.send_signal(signal.SIGINT)
            assert server.wait(PATIENCE) == 130
            with raises(RunError):
                for _ in range(100):
                    env.step(0)


if __name__ == "__main__":
    for part in (
        importing,
        fitting,
        fitting_in_this_process,
        failing,
        playing,
        exporting,
        plotting,
        dry_runs,
        live_run,
        real_time,
    ):
        started = time.monotonic()
        part()
        print(f"passed: {part.__name__}, in {time.monotonic() - started:.1f} s", flush=True)
