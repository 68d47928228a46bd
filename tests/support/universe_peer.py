"""For Python 3.6: two episodes through the rewarder client of universe 0.21.3."""

import sys
import types

for native in ("fastzbarlight", "go_vncdriver"):  # It imports these, and the rewarder uses neither.
    sys.modules[native] = types.ModuleType(native)

import gym  # noqa: E402
import universe  # noqa: E402

universe.configure_logging(False)
env = gym.make("gym-core.PongDeterministic-v3")
env.configure(remotes="vnc://127.0.0.1+" + sys.argv[1])
env.reset()
for _ in range(2):
    score, done = 0.0, False
    while not done:
        _, [reward], [done], _ = env.step([[]])
        score += reward
    print("episode", score)
env.close()
