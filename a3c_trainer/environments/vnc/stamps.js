// Runs in every page before its own scripts, and draws the stamps that stamps.py reads.
function (left, top) {
  if (window !== window.top) return;
  const canvas = Object.assign(document.createElement("canvas"), { width: 6, height: 2 });
  canvas.style.cssText = `all: initial; position: fixed; left: ${left}px; top: ${top}px; z-index: 2147483647`;
  const context = canvas.getContext("2d", { alpha: false });
  let probedAt = 0;

  for (const kind of ["keydown", "keyup"]) {
    addEventListener(kind, event => {
      if (event.key !== "`") return;
      if (kind === "keydown") probedAt = Date.now();
      event.preventDefault();
      event.stopImmediatePropagation();
    }, true);
  }

  const twoColours = time => time.toString(16).padStart(12, "0").match(/.{6}/g);
  setInterval(() => {
    if (!canvas.isConnected) document.documentElement?.append(canvas);
    const rows = [
      ["123456", "7890ab", ...twoColours(Date.now()), ...twoColours(probedAt)],
      ["234567", "890abc"],
    ];
    rows.forEach((row, y) => row.forEach((colour, x) => {
      context.fillStyle = `#${colour}`;
      context.fillRect(x, y, 1, 1);
    }));
  }, 1000 / 30);
}
