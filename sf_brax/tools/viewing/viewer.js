// Draws a clip in perspective on a 2D canvas, so it also works where WebGL is turned off.
"use strict";

const element = (id) => document.getElementById(id);
const clip = JSON.parse(element("clip").textContent);
const { look, radii, solids, floor, relief } = clip;
const unpack = (text) => new Float32Array(Uint8Array.from(atob(text), (c) => c.charCodeAt(0)).buffer);
const [poses, targets] = [clip.poses, clip.targets].map(unpack);
const returns = clip.returns && unpack(clip.returns);
const heights = relief && unpack(relief.heights);
const frames = clip.episodes.length;
const canvas = element("view");
const pen = canvas.getContext("2d");
const layer = document.createElement("canvas"); // for what is translucent
const state = { frame: 0, playing: true, stale: true, target: null, ...clip.view };

const clamp = (x, low, high) => Math.min(Math.max(x, low), high);
const dot = (a, b) => a[0] * b[0] + a[1] * b[1] + a[2] * b[2];
const plus = (a, b, scale) => a.map((x, i) => x + b[i] * scale);
const cross = (a, b) => [1, 2, 0].map((i) => a[i] * b[(i + 1) % 3] - a[(i + 1) % 3] * b[i]);
const mix = (a, b, share) => a.map((x, i) => x + (b[i] - x) * share);
const css = (rgb, alpha = 1) => `rgba(${rgb.map((x) => Math.round(255 * x))},${alpha})`;

/** The point at `offset` among each frame's `stride` numbers, between two frames of an episode. */
function pointNow(values, stride, offset) {
  const before = Math.floor(state.frame);
  const after = clip.episodes[before + 1] === clip.episodes[before] ? before + 1 : before;
  const at = (frame) => [0, 1, 2].map((i) => values[frame * stride + offset + i]);
  return mix(at(before), at(after), state.frame - before);
}

class Camera {
  constructor(width, height) {
    const [turn, tilt] = [state.azimuth, state.elevation].map((x) => (x * Math.PI) / 180);
    const level = [-Math.sin(turn), Math.cos(turn), 0];
    this.right = [Math.cos(turn), Math.sin(turn), 0];
    this.ahead = plus([0, 0, -Math.sin(tilt)], level, Math.cos(tilt));
    this.down = plus([0, 0, -Math.cos(tilt)], level, -Math.sin(tilt));
    this.eye = plus(state.target, this.ahead, -state.distance);
    this.focus = Math.min(width, height) / 2 / Math.tan(look.halfAngle);
    this.near = state.distance / 20;
    Object.assign(this, { width, height, tilt });
  }

  /** A point as [right, down, ahead] from the eye. */
  see(point) {
    const relative = plus(point, this.eye, -1);
    return [this.right, this.down, this.ahead].map((axis) => dot(axis, relative));
  }

  /** A seen point as [column, row, pixels per metre]. */
  project([x, y, z]) {
    const scale = this.focus / z;
    return [this.width / 2 + x * scale, this.height / 2 + y * scale, scale];
  }

  /** The part of a polygon that is in front of the camera, projected. */
  outline(points) {
    const seen = points.map((point) => this.see(point));
    const kept = [];
    seen.forEach((a, i) => {
      const b = seen[(i + 1) % seen.length];
      if (a[2] >= this.near) kept.push(a);
      if (a[2] >= this.near !== b[2] >= this.near) {
        kept.push(mix(a, b, (this.near - a[2]) / (b[2] - a[2])));
      }
    });
    return kept.map((point) => this.project(point));
  }
}

function drawBackdrop(camera) {
  const { width, height, eye } = camera;
  const { tile } = clip.view;
  const fade = look.hazeDistances * Math.min(state.distance, clip.view.distance);
  const count = Math.min(Math.ceil((2 * fade) / tile), 200);
  const [column, row] = [0, 1].map((i) => 2 * Math.round(state.target[i] / tile / 2));
  pen.fillStyle = css(look.lightTile);
  pen.fillRect(0, 0, width, height);
  // Stripes along both axes make a chequerboard under the even-odd rule.
  pen.beginPath();
  for (let k = -2 * count; k < 2 * count; k += 2) {
    const stripe = [[k, -2 * count], [k + 1, -2 * count], [k + 1, 2 * count], [k, 2 * count]];
    for (const corners of [stripe, stripe.map(([a, b]) => [b, a])]) {
      const points = corners.map(([a, b]) => [(column + a) * tile, (row + b) * tile, floor]);
      camera.outline(points).forEach(([x, y], i) => (i ? pen.lineTo(x, y) : pen.moveTo(x, y)));
    }
  }
  pen.fillStyle = css(look.darkTile);
  pen.fill("evenodd");

  const haze = pen.createLinearGradient(0, 0, 0, height);
  for (let share = 0; share <= 1; share += 1 / 128) {
    const dip = Math.sin(camera.tilt + Math.atan(((share - 0.5) * height) / camera.focus));
    const beyond = (eye[2] - floor) / dip - Math.max(state.distance - clip.view.distance, 0);
    const clear = dip > 0 ? Math.exp(-((beyond / fade) ** 2)) : 0;
    haze.addColorStop(share, css(mix(look.haze, look.zenith, clamp(-4 * dip, 0, 1)), 1 - clear));
  }
  pen.fillStyle = haze;
  pen.fillRect(0, 0, width, height);
}

/** The height field's node in a column and a row, or the nearest that it has. */
function nodeAt(...place) {
  const [column, row] = place.map((k, i) => clamp(k, 0, relief.sides[i] - 1));
  const [x, y] = [column, row].map((k, i) => relief.corner[i] + k * relief.spacing[i]);
  return [x, y, heights[row * relief.sides[0] + column]];
}

const placeOf = (point) => [0, 1].map((i) => (point[i] - relief.corner[i]) / relief.spacing[i]);
const groundUnder = (point) => (relief ? nodeAt(...placeOf(point).map(Math.round))[2] : floor);

/** Every cell near the robot, and blocks of four by four further out, from the back to the front. */
function drawRelief(camera) {
  const [block, fine, coarse] = [4, 7, 30];
  const middle = placeOf(state.target).map((k) => block * Math.round(k / block));
  const patches = [];
  const add = (column, row, side) => {
    const corners = [[0, 0], [side, 0], [side, side], [0, side]];
    const points = corners.map(([a, b]) => nodeAt(column + a, row + b));
    const centre = mix(points[0], points[2], 0.5);
    const away = Math.hypot(centre[0] - camera.eye[0], centre[1] - camera.eye[1]);
    if (points[0][0] < points[2][0] && points[0][1] < points[2][1]) patches.push({ points, centre, away });
  };
  for (let a = -coarse; a < coarse; a++) {
    for (let b = -coarse; b < coarse; b++) {
      const [column, row] = [middle[0] + a * block, middle[1] + b * block];
      if (Math.max(a, b, -a - 1, -b - 1) >= fine) add(column, row, block);
      else for (let k = 0; k < block * block; k++) add(column + (k % block), row + Math.floor(k / block), 1);
    }
  }
  const fade = look.hazeDistances * Math.max(state.distance, clip.view.distance);
  for (const { points, centre, away } of patches.sort((a, b) => b.away - a.away)) {
    const up = cross(plus(points[2], points[0], -1), plus(points[3], points[1], -1));
    const normal = up.map((x) => x / Math.hypot(...up));
    const light = 1 + look.slopeShade * (dot(normal, look.sun) - look.sun[2] + normal[2] - 1);
    const isDark = (Math.floor(centre[0] / clip.view.tile) + Math.floor(centre[1] / clip.view.tile)) & 1;
    const colour = (isDark ? look.darkTile : look.lightTile).map((x) => x * light);
    pen.fillStyle = css(mix(look.haze, colour, Math.exp(-((away / fade) ** 2))));
    fillPolygon(pen, camera, points);
  }
}

/** Fills the hull of two discs, each given as [x, y, radius]. */
function fillHull(context, [x0, y0, r0], [x1, y1, r1]) {
  const angle = Math.atan2(y1 - y0, x1 - x0);
  const spread = Math.acos(clamp((r0 - r1) / (Math.hypot(x1 - x0, y1 - y0) || 1e-9), -1, 1));
  context.beginPath();
  context.arc(x0, y0, r0, angle + spread, angle - spread + 2 * Math.PI);
  context.arc(x1, y1, r1, angle - spread, angle + spread);
  context.fill();
}

/** Fills the part of a polygon that is in view. The stroke closes the seams between neighbours. */
function fillPolygon(context, camera, points) {
  context.beginPath();
  camera.outline(points).forEach(([x, y]) => context.lineTo(x, y));
  context.closePath();
  context.lineJoin = "bevel";
  context.strokeStyle = context.fillStyle;
  context.fill();
  context.stroke();
}

/** A solid's faces in the world, for its centre and the tips of its axes. */
function facesOf({ corners, faces }, [centre, ...tips]) {
  const axes = tips.map((tip) => plus(tip, centre, -1));
  const placed = corners.map((corner) => axes.reduce((p, axis, i) => plus(p, axis, corner[i]), centre));
  return faces.map((face) => {
    const [a, b, c] = face.map((i) => placed[i]);
    const normal = cross(plus(b, a, -1), plus(c, a, -1));
    return { points: [a, b, c], normal: normal.map((x) => x / (Math.hypot(...normal) || 1)) };
  });
}

function drawSolid(context, camera, { faces, colour }) {
  for (const { points, normal } of faces) {
    if (dot(normal, plus(points[0], camera.eye, -1)) >= 0) continue;
    const sunlit = Math.max(dot(normal, look.sun), 0);
    const light = 0.42 + 0.14 * normal[2] - 0.2 * dot(normal, camera.ahead) + 0.42 * sunlit;
    context.fillStyle = css(colour.map((x) => Math.min(x * light, 1)));
    fillPolygon(context, camera, points);
  }
}

/** Paints on a clear layer, and lays that over the picture, so overlaps are no darker. */
function drawTranslucent(opacity, paint) {
  const context = layer.getContext("2d");
  context.clearRect(0, 0, layer.width, layer.height);
  context.save();
  paint(context);
  context.restore();
  pen.globalAlpha = opacity;
  pen.drawImage(layer, 0, 0);
  pen.globalAlpha = 1;
}

function drawShadows(context, camera, parts) {
  const onFloor = (point) => plus(point, look.sun, (groundUnder(point) - point[2]) / look.sun[2]);
  const squash = Math.max(Math.sin(camera.tilt), 0.1); // of a disc that lies on the floor
  for (const { points, normal } of parts.flatMap((part) => part.faces ?? [])) {
    if (dot(normal, look.sun) > 0) fillPolygon(context, camera, points.map(onFloor));
  }
  context.scale(1, squash);
  for (const { ends, radius } of parts.filter((part) => part.ends)) {
    const cast = ends.map((end) => camera.see(onFloor(end)));
    if (cast.some((point) => point[2] < camera.near)) continue;
    const discs = cast.map((point) => camera.project(point));
    fillHull(context, ...discs.map(([x, y, scale]) => [x, y / squash, 1.1 * radius * scale]));
  }
}

/** Ever thinner and brighter hulls, shifted towards the sun, make a capsule look round. */
function drawCapsule(context, camera, { seen, radius, colour }) {
  const [coats, discs] = [14, seen.map((point) => camera.project(point))];
  const [sunX, sunY] = [camera.right, camera.down].map((axis) => dot(axis, look.sun));
  for (let coat = 0; coat < coats; coat++) {
    const inset = (coat / coats) ** 1.4;
    const lit = colour.map((x) => Math.min(x * (0.55 + 0.55 * Math.sqrt(inset)), 1));
    context.fillStyle = css(mix(lit, [1, 1, 1], 0.6 * inset ** 5));
    const shrunk = discs.map(([x, y, scale]) => {
      const shift = 0.6 * inset * radius * scale;
      return [x + sunX * shift, y + sunY * shift, (1 - inset) * radius * scale];
    });
    fillHull(context, ...shrunk);
  }
}

function draw() {
  if (element("follow").checked || !state.target) state.target = pointNow(targets, 3, 0);
  const camera = new Camera(canvas.width, canvas.height);
  const pointAt = (i) => pointNow(poses, 6 * radii.length + 12 * solids.length, 3 * i);
  const capsules = radii.map((radius, i) => {
    const ends = [0, 1].map((end) => pointAt(2 * i + end));
    return { ends, radius, seen: ends.map((end) => camera.see(end)) };
  });
  const blocks = solids.map((solid, i) => {
    const frame = [0, 1, 2, 3].map((k) => pointAt(2 * radii.length + 4 * i + k));
    const [faces, centre] = [facesOf(solid, frame), camera.see(frame[0])];
    // What is fixed and under the robot, such as a table, is drawn before all else.
    const isBelow = faces.every(({ points }) => points.every((p) => p[2] < state.target[2]));
    const radius = clip.fixed[i] && isBelow ? -1e6 : 0;
    return { faces, radius, seen: [centre, centre] };
  });
  drawBackdrop(camera);
  if (relief) drawRelief(camera);
  const parts = [...capsules, ...blocks].map((part, i) => {
    return { ...part, colour: clip.colours[i], isGhost: clip.ghostly[i] };
  });
  const isOpaque = (part) => !part.isGhost;
  drawTranslucent(0.85 * look.shadow, (context) => drawShadows(context, camera, parts.filter(isOpaque)));
  const depth = ({ seen, radius }) => Math.hypot(...mix(...seen, 0.5)) - radius;
  const ordered = parts
    .filter(({ faces, seen }) => faces || seen.every((point) => point[2] > camera.near))
    .sort((a, b) => depth(b) - depth(a));
  const paint = (context, some) => some.forEach((x) => (x.faces ? drawSolid : drawCapsule)(context, camera, x));
  paint(pen, ordered.filter(isOpaque));
  // The opaque parts are painted again, to hide what is behind them.
  if (!ordered.every(isOpaque)) drawTranslucent(look.ghostOpacity, (context) => paint(context, ordered));

  const frame = Math.floor(state.frame);
  const seconds = (count) => (count / clip.fps).toFixed(2);
  element("time").value = frame;
  element("status").textContent =
    `${seconds(frame)} of ${seconds(frames)} s` +
    (returns ? `, episode ${clip.episodes[frame] + 1}, return ${returns[frame].toFixed(1)}` : "");
}

function change(values) {
  Object.assign(state, values, { stale: true });
  element("play").textContent = state.playing ? "Pause" : "Play";
}

function animate(now, before) {
  if (state.playing) {
    const seconds = Math.min((now - before) / 1000, 0.5) * element("speed").value;
    Object.assign(state, { frame: (state.frame + seconds * clip.fps) % frames, stale: true });
  }
  if (state.stale) draw();
  state.stale = false;
  requestAnimationFrame((next) => animate(next, now));
}

element("time").max = frames - 1;
element("time").oninput = (event) => change({ frame: +event.target.value, playing: false });
element("play").onclick = () => change({ playing: !state.playing });
element("follow").onchange = () => change({});
element("reset").onclick = () => change({ ...clip.view, target: null });
canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
canvas.onpointermove = (event) => {
  if (!event.buttons) return;
  const elevation = clamp(state.elevation + event.movementY / 4, 1, 89);
  change({ azimuth: state.azimuth - event.movementX / 3, elevation });
};
canvas.onwheel = (event) => {
  event.preventDefault();
  const distance = state.distance * Math.exp(event.deltaY / 1000);
  change({ distance: clamp(distance, clip.view.distance / 3, clip.view.distance * 6) });
};
document.onkeydown = (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step && !event.target.matches("select") && !event.altKey) {
    change({ frame: clamp(Math.floor(state.frame) + step, 0, frames - 1), playing: false });
  } else if (event.key === " ") {
    document.activeElement.blur(); // or Space would also press the control that was used last
    if (!event.repeat) change({ playing: !state.playing });
  } else {
    return;
  }
  event.preventDefault();
};
new ResizeObserver(() => {
  canvas.width = layer.width = Math.max(canvas.clientWidth * devicePixelRatio, 1);
  canvas.height = layer.height = Math.max(canvas.clientHeight * devicePixelRatio, 1);
  draw();
}).observe(canvas);
requestAnimationFrame((now) => animate(now, now));
