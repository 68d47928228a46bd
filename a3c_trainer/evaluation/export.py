"""Writing a policy as a SavedModel or as ONNX. It is kept only if it plays as the checkpoint."""

import json
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from a3c_trainer.errors import RunError, UsageError
from a3c_trainer.evaluation import onnx_noise
from a3c_trainer.evaluation.exported_policy import ExportedPolicy
from a3c_trainer.system import imports

CHECKED_STEPS = 200
MAX_MISMATCHES = 4  # Rounding may tip a near tie.
TOLERANCE = 0.02  # Of the largest size that a value or an amount has in those steps.
OPSET = 17
RECORD = "a3c_trainer"  # The name under which a file says what it takes.
# The file that was written, at play: from observation, state and mask to action, value and state.
Player = Callable[[Any, Any, Any], list[Any]]


class Decision(NamedTuple):
    """One greedy step of the checkpoint."""

    is_first: bool
    observation: Any
    mask: Any
    seat: int
    action: Any
    value: float


def save(
    exported: ExportedPolicy, path: Path, demonstration: Callable[[], Iterable[Decision]]
) -> None:
    is_onnx = path.suffix.lower() == ".onnx"
    try:
        if is_onnx and path.is_dir():
            raise UsageError(f"{path} is a directory, and an ONNX model is a file")
        if path.is_dir() and any(path.iterdir()) and not (path / "saved_model.pb").exists():
            raise UsageError(f"{path} holds other files: choose a new directory")
        (path.parent if is_onnx else path).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            draft = Path(scratch, "model")
            _check(
                exported,
                (_as_onnx if is_onnx else _as_saved_model)(exported, draft),
                demonstration(),
            )
            if is_onnx:
                shutil.copyfile(draft, path)
            else:
                shutil.copytree(draft, path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    except (OSError, tf.errors.OpError) as error:
        raise UsageError(f"cannot write to {path}: {error}") from None


def _as_saved_model(exported: ExportedPolicy, directory: Path) -> Player:
    specs, signatures = [exported.observation_spec, exported.state_spec], {}
    module: Any = tf.Module()
    module.initial_state = tf.function(
        lambda: tf.zeros(exported.state_spec.shape), [], autograph=False
    )

    def traced(is_greedy: bool, takes_mask: bool, is_flat: bool = False) -> Any:
        def masked(observation: Any, state: tf.Tensor, mask: Any) -> dict[str, Any]:
            action, value, state = exported.act(observation, state, mask, [is_greedy])
            results = _named("action", action) if is_flat else {"action": action}
            return results | {"value": value, "state": state}

        def act(observation: Any, state: tf.Tensor) -> dict[str, Any]:
            return masked(observation, state, None)

        if takes_mask:
            return tf.function(masked, [*specs, exported.mask_spec], autograph=False)
        return tf.function(act, specs, autograph=False)

    for takes_mask in {False, exported.takes_mask}:
        for name, is_greedy in (("sample", False), ("greedy", True)):
            name += "_masked" * takes_mask
            setattr(module, name, function := traced(is_greedy, takes_mask))
            if exported.has_nested_actions:  # A signature's outputs must be flat.
                function = traced(is_greedy, takes_mask, is_flat=True)
            signatures["serving_default" if name == "sample" else name] = function
    tf.saved_model.save(module, str(directory), signatures)
    (directory / "assets.extra").mkdir()
    (directory / "assets.extra" / f"{RECORD}.json").write_text(json.dumps(exported.inputs.record()))
    loaded = tf.saved_model.load(str(directory))

    def play(observation: Any, state: Any, mask: Any) -> list[Any]:
        if exported.takes_mask:
            results = loaded.greedy_masked(observation, state, mask)
        else:
            results = loaded.greedy(observation, state)
        return [*_named("", results["action"]).values(), results["value"], results["state"]]

    return play


def _as_onnx(exported: ExportedPolicy, path: Path) -> Player:
    for module in ("tf2onnx", "onnxruntime"):
        imports.require_extra(module, "ONNX")
    import onnxruntime
    import tf2onnx

    observed = _named("observation", exported.observation_spec)
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for name, x in observed.items()]
    specs += [exported.state_spec, *[exported.mask_spec] * exported.takes_mask]

    def act(*inputs: tf.Tensor) -> dict[str, tf.Tensor]:
        # Random nodes then get a seed each. The converter would merge those that have none.
        tf.compat.v1.get_default_graph().seed = 1
        given = dict(zip(map(id, observed.values()), inputs, strict=False))
        observation = tf.nest.map_structure(lambda x: given.get(id(x)), exported.observation_spec)
        state, mask = inputs[len(observed)], inputs[-1] if exported.takes_mask else None
        action, sampled, value, state = exported.act(observation, state, mask, [True, False])
        actions = _named("action", action) | _named("sampled_action", sampled)
        return actions | {"value": value, "next_state": state}

    try:
        function = tf.function(act, specs, autograph=False)
        model, _ = tf2onnx.convert.from_function(function, specs, opset=OPSET)
        onnx_noise.make_independent(model.graph)
        model.doc_string = exported.inputs.sentence
        model.metadata_props.add(key=RECORD, value=json.dumps(exported.inputs.record()))
        path.write_bytes(model.SerializeToString())
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # Neither library has one class for "unsupported".
        raise RunError(f"this network cannot be written as ONNX: {error!s:.500}") from None
    actions = list(_named("action", exported.example_action))

    def play(observation: Any, state: Any, mask: Any) -> list[Any]:
        inputs = _named("observation", observation) | {"state": np.asarray(state), "mask": mask}
        needed = {one.name: inputs[one.name] for one in session.get_inputs()}
        return list(session.run([*actions, "value", "next_state"], needed))

    return play


def _named(name: str, value: Any) -> dict[str, Any]:
    """The leaves of nested dicts and tuples, under names such as observation_image."""
    if not isinstance(value, dict | tuple):
        return {} if value is None else {name: value}
    named: dict[str, Any] = {}
    for key, member in sorted(value.items()) if isinstance(value, dict) else enumerate(value):
        word = re.sub(r"[^A-Za-z0-9_]", "_", str(key))
        for longer, leaf in _named(f"{name}_{word}", member).items():
            while longer in named:
                longer += "_"
            named[longer] = leaf
    return named


def _check(exported: ExportedPolicy, play: Player, decisions: Iterable[Decision]) -> None:
    theirs, ours, state = [], [], None
    for step in decisions:
        state = np.zeros(exported.state_spec.shape, np.float32) if step.is_first else state
        if exported.has_seats:
            state = np.append(np.asarray(state)[:-1], np.float32(step.seat + 1))
        masks = exported.masks
        mask = masks.flat(step.mask).astype(bool) if masks else None
        *results, state = play(_fitted(step.observation, exported.observation_spec), state, mask)
        expected = [*_named("", step.action).values(), step.value]
        theirs.append(np.concatenate([np.ravel(x) for x in results], dtype=float))
        ours.append(np.concatenate([np.ravel(x) for x in expected], dtype=float))
    is_whole = (np.round(ours) == ours).all(axis=0)
    allowed = np.where(is_whole, 0, TOLERANCE * np.abs(ours).max(axis=0)) + 1e-4
    mismatches = (~(np.abs(np.subtract(theirs, ours)) <= allowed)).any(axis=1).sum()
    if mismatches > MAX_MISMATCHES:
        raise RunError(
            f"the exported policy differs from the checkpoint in {mismatches} of {len(ours)} "
            "steps, so it was not kept"
        )


def _fitted(observation: Any, spec: Any) -> Any:
    """Only what the spec has, and in its types."""
    if isinstance(spec, dict):
        return {key: _fitted(observation[key], member) for key, member in spec.items()}
    if isinstance(spec, tuple):
        return tuple(map(_fitted, observation, spec))
    return spec and np.asarray(observation, spec.dtype.as_numpy_dtype).reshape(spec.shape)
