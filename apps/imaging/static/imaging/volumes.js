// Volumes as the server sends them, their slices, and lines of equal value. Axes are (z, y, x) on the couch.

// By the axis that each plane cuts: the axes that run down and across it.
export const PLANES = [
  { name: "Axial", down: 1, across: 2 },
  { name: "Coronal", down: 0, across: 2 },
  { name: "Sagittal", down: 0, across: 1 },
];

async function fetchPacked(url) {
  const response = await fetch(url, { redirect: "error" });
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  const buffer = await response.arrayBuffer();
  const length = new DataView(buffer).getUint32(0, true);
  return { buffer, start: 4 + length, ...JSON.parse(new TextDecoder().decode(buffer.slice(4, 4 + length))) };
}

const count = (shape) => shape[0] * shape[1] * shape[2];

export async function fetchAnatomy(url) {
  const anatomy = await fetchPacked(url);
  anatomy.values = new Int16Array(anatomy.buffer, anatomy.start, count(anatomy.shape));
  let start = anatomy.start + anatomy.values.byteLength;
  for (const region of anatomy.regions) {
    region.values = new Uint8Array(anatomy.buffer, start, count(region.shape));
    start += region.values.length;
  }
  return anatomy;
}

export async function fetchVolume(url) {
  const volume = await fetchPacked(url);
  return { ...volume, values: new Uint16Array(volume.buffer, volume.start) };
}

// One plane of a volume, with NaN where it is unknown. A border of zeros lets a mask's outline close.
export function slice({ values, step = 1, unknown }, shape, axis, index, border = 0) {
  const { down, across } = PLANES[axis];
  const strides = [shape[1] * shape[2], shape[2], 1];
  const [height, width] = [shape[down] + 2 * border, shape[across] + 2 * border];
  const data = new Float32Array(height * width);
  for (let row = 0; row < shape[down]; row++) {
    for (let column = 0; column < shape[across]; column++) {
      const value = values[index * strides[axis] + row * strides[down] + column * strides[across]];
      data[(row + border) * width + column + border] = value === unknown ? NaN : value * step;
    }
  }
  return { data, height, width };
}

// Marching squares. Calls segment(column, row, column, row) for each piece of the line at this level.
export function trace({ data, height, width }, level, segment) {
  for (let row = 0; row < height - 1; row++) {
    for (let column = 0; column < width - 1; column++) {
      const at = row * width + column;
      const a = data[at] - level, b = data[at + 1] - level;
      const d = data[at + width] - level, c = data[at + width + 1] - level;
      if (!(Math.min(a, b, c, d) < 0 && Math.max(a, b, c, d) >= 0)) continue;
      const ends = [];
      if (a < 0 !== b < 0) ends.push(column + a / (a - b), row);
      if (b < 0 !== c < 0) ends.push(column + 1, row + b / (b - c));
      if (d < 0 !== c < 0) ends.push(column + d / (d - c), row + 1);
      if (a < 0 !== d < 0) ends.push(column, row + a / (a - d));
      segment(...ends.slice(0, 4));
      if (ends.length > 4) segment(...ends.slice(4));
    }
  }
}
