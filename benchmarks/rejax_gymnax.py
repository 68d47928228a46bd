"""Train Rejax on gymnax's version of a task, until the referee stops it.

Rejax reports no training episodes, so it is judged by its own evaluation, of 128 episodes, as often
as its settings ask. The clock stops for those, and for compiling them.
"""

import math

import jax
import rejax

from benchmarks.referee import Referee, from_command_line

# From configs/gymnax/{cartpole,acrobot,pendulum}.yaml in github.com/keraJLi/rejax, at 4954fbf and
# b33bab4, less what repeats a default. Only PQN needs total_timesteps, for its schedule.
DISCRETE_PPO = {
    "agent_kwargs": {"activation": "tanh"},
    "num_envs": 5,
    "num_steps": 100,
    "num_epochs": 5,
    "num_minibatches": 5,
    "learning_rate": 0.00075,
    "max_grad_norm": 0.5,
    "eval_freq": 1000,
}
PQN = {
    "num_envs": 16,
    "num_steps": 128,
    "num_epochs": 5,
    "num_minibatches": 16,
    "max_grad_norm": 10,
    "total_timesteps": 524_288,
    "eps_start": 1,
    "eps_end": 0.05,
    "exploration_fraction": 0.5,
    "td_lambda": 0.9,
    "eval_freq": 16_384,
}
CONFIGS = {
    ("CartPole-v1", "PQN"): PQN,
    ("Acrobot-v1", "PQN"): PQN,
    ("CartPole-v1", "PPO"): DISCRETE_PPO,
    ("Acrobot-v1", "PPO"): DISCRETE_PPO | {"normalize_observations": True},
    ("Pendulum-v1", "PPO"): {
        "num_envs": 100,
        "num_steps": 100,
        "num_epochs": 10,
        "num_minibatches": 10,
        "learning_rate": 0.001,
        "max_grad_norm": 10,
        "gamma": 0.995,
        "ent_coef": 0.0,
        "normalize_observations": True,
        "eval_freq": 2000,
    },
    ("Pendulum-v1", "SAC"): {
        "agent_kwargs": {"activation": "swish"},
        "num_envs": 1,
        "num_epochs": 1,
        "buffer_size": 10_000,
        "fill_buffer": 256,
        "batch_size": 256,
        "learning_rate": 0.01,
        "polyak": 0.98,
        "target_entropy_ratio": None,
        "normalize_observations": True,
        "eval_freq": 100,
    },
    ("Pendulum-v1", "TD3"): {
        "actor_kwargs": {"activation": "swish"},
        "critic_kwargs": {"activation": "swish"},
        "num_envs": 1,
        "num_epochs": 1,
        "buffer_size": 10_000,
        "fill_buffer": 1000,
        "batch_size": 100,
        "learning_rate": 0.001,
        "max_grad_norm": 100,
        "polyak": 0.95,
        "exploration_noise": 0.3,
        "target_noise": 0.2,
        "target_noise_clip": 0.5,
        "policy_delay": 2,
        "normalize_observations": True,
        "eval_freq": 100,
    },
}


def main(referee: Referee, algorithm: str, env_id: str, seed: int, **_):
    trainer = getattr(rejax, algorithm).create(env=env_id, **CONFIGS[env_id, algorithm])
    rounds = getattr(trainer, "num_steps", 1) * getattr(trainer, "policy_delay", 1)
    iterations = math.ceil(trainer.eval_freq / (trainer.num_envs * rounds))

    def train(state):
        return jax.lax.fori_loop(0, iterations, lambda _, now: trainer.train_iteration(now), state)

    # Compiled ahead of time, since a jitted function would be compiled again when the first call
    # turns the state's weak types into strong ones. Rejax's own `train` is compiled once too.
    state = jax.jit(trainer.init_state)(jax.random.PRNGKey(seed))
    advance = jax.jit(train).lower(state).compile()
    evaluate = jax.jit(lambda state: trainer.eval_callback(trainer, state, state.rng)[1])
    while referee.goes_on():
        state = jax.block_until_ready(advance(state))
        with referee.clock_stopped():
            returns = evaluate(state).tolist()
        referee.evaluation(state.global_step, returns)
    referee.end(state.global_step)


if __name__ == "__main__":
    referee, task = from_command_line()
    main(referee, **task)
