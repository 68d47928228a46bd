"""From `--seeds` and `--vary` to a study's runs, and to their folders."""

import hashlib
import itertools
import json
import math
import re
from typing import Any, NamedTuple

from a3c_trainer.errors import UsageError
from a3c_trainer.launch import flags
from a3c_trainer.logdir.rundir import RunDir
from a3c_trainer.logdir.studydir import Record
from a3c_trainer.settings.differences import INCIDENTAL
from a3c_trainer.settings.fields import as_text, flag_of
from a3c_trainer.settings.groups import Limits

MAX_RUNS = 10_000
MAX_VALUE_LENGTH = 40  # In a folder's name.
MAX_NAME_LENGTH = 200
Vary = dict[str, list[Any]]


class Setup(NamedTuple):
    """One point of the grid, which has a run for each seed."""

    varied: dict[str, Any]
    words: list[str]
    command: flags.Command

    @property
    def label(self) -> str:
        return " ".join(f"{flag_of(name)} {as_text(x)}" for name, x in self.varied.items())


class Job(NamedTuple):
    setup: Setup
    seed: int
    run: RunDir


def parse_vary(texts: list[str]) -> Vary:
    """From each NAME=A,B. A value is JSON, or else any text without a comma."""
    vary: Vary = {}
    for text in texts:
        name, _, rest = text.partition("=")
        name = name.strip().lstrip("-").replace("-", "_")
        if not (name.isidentifier() and rest.strip()):
            raise UsageError(f"--vary takes NAME=A,B, as in gamma=0.9,0.99, and not {text!r:.80}")
        if name in ("seed", "log_dir", "config", "mode"):
            raise UsageError(f"a study cannot vary {name}{': use --seeds' * (name == 'seed')}")
        vary.setdefault(name, []).extend(_values_in(rest))
    return vary


def _values_in(text: str) -> list[Any]:
    values = []
    while text := text.lstrip():
        try:
            value, end = json.JSONDecoder().raw_decode(text)
        except (ValueError, RecursionError):
            end = 0
        if not end or text[end:].lstrip()[:1] not in ("", ","):
            if text[0] in '{["':
                raise UsageError(f"--vary: {text!r:.80} does not begin with a value in JSON")
            end = len(word := text.partition(",")[0])
            value = _plain(word.strip())
        values.append(value)
        text = text[end:].lstrip().removeprefix(",")
    return values


def _plain(word: str) -> Any:
    try:
        return float(word)  # Python reads more spellings than JSON does, such as .5 and 1_000.
    except ValueError:
        return {"true": True, "false": False, "none": None}.get(word.lower(), word)


def setups_of(vary: Vary, shared: list[str], seeds: int, study: RunDir) -> list[Setup]:
    """Each value is checked here, as far as that needs no environment."""
    if (count := seeds * math.prod(map(len, vary.values()))) > MAX_RUNS:
        raise UsageError(f"that is {count:,} runs, and the limit is {MAX_RUNS:,}")
    shared, setups = [*shared, f"--log-dir={study}"], list[Setup]()
    base = flags.parse(shared)
    if "seed" in base.named:
        raise UsageError("a study takes --seeds, and not --seed")
    for values in itertools.product(*vary.values()):
        varied = dict(zip(vary, values, strict=True))
        algo = str((base.given | varied).get("algo", "a3c"))
        varied = flags.checked(varied, algo, source="--vary: ")
        if all(varied != setup.varied for setup in setups):
            words = [*shared, *flags.spelt_out(varied, algo)]
            setups.append(_in_its_mode(Setup(varied, words, flags.parse(words))))
    return setups


def _in_its_mode(setup: Setup) -> Setup:
    given = setup.command.given
    if not given.keys() & Limits.__struct_fields__:
        raise UsageError("a study's runs must end: add --max-steps or --max-seconds")
    for name in filter(given.get, ("listen", "ray_address", "remotes", "visualise")):
        raise UsageError(f"a study's runs cannot share {flag_of(name)}")
    mode = given.get("mode") or ("serial" if given.get("num_workers", 1) == 1 else "child")
    if mode not in ("serial", "child"):
        raise UsageError(f"a study waits for its runs, so it has no --mode {mode}")
    given |= {"num_workers": given.get("num_workers", 1), "mode": mode, "tensorboard": False}
    return setup._replace(words=[*setup.words, f"--mode={mode}", "--no-tensorboard"])


def jobs_of(setups: list[Setup], seeds: list[int], study: RunDir, record: Record) -> list[Job]:
    """Seed by seed, so that a part of the study can be compared. It adds them to the `record`."""
    record.varied = list(dict.fromkeys([*record.varied, *setups[0].varied]))
    ignored = {n for n in INCIDENTAL if not n.startswith("evaluate_")} - {"seed", *record.varied}
    earlier: dict[int, dict[str, dict[str, Any]]] = {}  # Those that have trained, by seed.
    for name, asked in record.runs.items():
        if (run := RunDir(study.path / name)).logged.exists():
            earlier.setdefault(asked["seed"], {})[name] = run.read_settings().flat() | asked
    shared = {n: x for n, x in setups[0].command.given.items() if n not in ignored}
    for name, has in (run for runs in earlier.values() for run in runs.items()):
        for setting in _differences(shared, record.runs[name], has):
            if setting not in ("seed", "own_flags", *record.varied):
                raise _refusal(study, setting, has)
    jobs = []
    for seed, setup in itertools.product(seeds, setups):
        asked = {n: x for n, x in setup.command.given.items() if n not in ignored} | {"seed": seed}
        asked |= {"own_flags": setup.command.own_flags} if setup.command.own_flags else {}
        differences = {
            name: _differences(asked, record.runs[name], has)
            for name, has in earlier.get(seed, {}).items()
        }
        alike = (name for name, found in differences.items() if not found)
        if (name := next(alike, folder_for(setup.varied | {"seed": seed}))) not in differences:
            record.runs[name] = asked
        elif differences[name]:
            raise _refusal(study, differences[name][0], earlier[seed][name])
        jobs.append(Job(setup, seed, RunDir(study.path / name)))
    record.latest = [job.run.path.name for job in jobs]
    return jobs


def _differences(
    asked: dict[str, Any], was_asked: dict[str, Any], has: dict[str, Any]
) -> list[str]:
    """From an earlier run, which `has` defaults for all that it was not asked."""
    return sorted(name for name in {*asked, *was_asked} if asked.get(name, ...) != has.get(name))


def _refusal(study: RunDir, setting: str, has: dict[str, Any]) -> UsageError:
    return UsageError(
        f"{study} holds runs with {flag_of(setting)} {as_text(has.get(setting))}: give that again, "
        "--vary it, or choose another --log-dir"
    )


def folder_for(settings: dict[str, Any]) -> str:
    """Any shell takes it as one word. Where something had to go, a digest keeps it apart."""
    texts = {name.replace("_", "-"): as_text(value) for name, value in settings.items()}
    safe = {n: re.sub(r"[^\w.+-]+", "_", x, flags=re.ASCII).strip("_") for n, x in texts.items()}
    name = ",".join(f"{n}={x[:MAX_VALUE_LENGTH]}" for n, x in safe.items())[-MAX_NAME_LENGTH:]
    if name == (whole := ",".join(map("=".join, texts.items()))):
        return name
    return f"{name},{hashlib.sha256(ascii(whole).encode()).hexdigest()[:8]}"
