"""Pages in real Chromium on real TigerVNC."""

import os
import signal

import psutil
import pytest

import a3c_trainer
from a3c_trainer.errors import RemoteError
from tests.support.harness import is_alive, wait_for

PAGE = """<body style="margin: 0; background: #102030">
<div style="position: absolute; left: 20px; top: 10px;
  width: 32px; height: 48px; background: #f80"></div>
<b id="points" hidden>100</b>
<script>
onkeydown = event => { if (!event.repeat) points.textContent = +points.textContent + 1; };
onmousedown = event => { window.over = event.x == 25 && event.y == 16; alert("Game over"); };
</script>"""


def test_a_users_page_is_seen_played_scored_and_restarted(tmp_path):
    page = tmp_path / "my 'game' #1.html"
    page.write_text(PAGE)
    options = {"url": str(page), "region": [20, 10, 64, 48], "keys": ["", "space", "click:5,6"]}
    options |= {"score": "points.textContent", "done": "window.over", "fps": 20, "seconds": 600}
    with a3c_trainer.connect("browser.Page-v0", **options) as env:
        for _ in range(2):
            steps = [env.reset() and env.step(0)]
            wait_for(lambda: steps.append(env.step(0)) or "reaction_time" in steps[-1][4])  # noqa: B023
            picture = steps[-1][0]
            assert (picture[:, :32] == (255, 136, 0)).all() and (
                picture[:, 32:] == (16, 32, 48)
            ).all()
            steps += [env.step(action) for action in (1, 0, 1, 0, 1, 2)]
            while not steps[-1][2]:
                steps.append(env.step(0))
            assert sum(step[1] for step in steps) == 3  # Nor did the probe key count.

        family = psutil.Process(env.server.process.pid).children(recursive=True)
        pids = [process.pid for process in family]
        listeners = [c for c in psutil.net_connections() if c.status == "LISTEN" and c.pid in pids]
        assert [tuple(c.laddr) for c in listeners] == [("127.0.0.1", env.remote.vnc_port)]
        children = psutil.Process(env.server.process.pid).children()
        os.kill(next(p.pid for p in children if p.name() == "chromium"), signal.SIGKILL)
        with pytest.raises(RemoteError, match="Chromium"):
            while env.reset():
                env.step(0)
        wait_for(lambda: not any(is_alive(process.pid) for process in family))


@pytest.mark.slow
def test_the_racer_pays_for_driving_and_trains(run):
    with a3c_trainer.connect("browser.Racer-v0") as env:
        env.reset()
        assert sum(env.step(0)[1] for _ in range(5)) == 0
        wait_for(lambda: env.step(3)[1] > 0)
    flags = ["-e", "browser.Racer-v0", "-w", 1, "-m", "child", "--no-tensorboard", "-l", run.dir]
    done = run.train_py(*flags, "--max-steps", 100, "--env-kwargs", '{"seconds": 2}')
    assert done.returncode == 0 and run.episodes(), done.stderr
    run.assert_nothing_left()
