// What a row of the viewer lays over the CT: a dose, a difference, a gamma map or the networks' disagreement.
import { slice } from "./volumes.js";

export const ISODOSES = [[107, "#ff7bff"], [95, "#fff36b"], [80, "#ffb84d"], [50, "#8cffc4"], [30, "#9cc9ff"]];
const DOSE = [[48, 18, 160], [30, 130, 255], [20, 215, 160], [190, 235, 40], [255, 150, 20], [200, 15, 10]];
const DIFFERENCE = [[20, 60, 230], [90, 170, 255], [200, 200, 200], [255, 150, 70], [225, 20, 20]];
const SPREAD = [[70, 20, 130], [200, 50, 140], [255, 150, 40], [255, 255, 140]];
const GAMMA = [[25, 80, 190], [150, 215, 255], [255, 200, 40], [225, 20, 20]];

function blend(stops, share) {
  const place = Math.min(Math.max(share, 0), 1) * (stops.length - 1);
  const below = Math.min(Math.floor(place), stops.length - 2);
  return stops[below].map((value, channel) => value + (stops[below + 1][channel] - value) * (place - below));
}

// paint(value) gives [red, green, blue, strength], or null to leave the CT bare.
function layer(facts, low, high, colour, strength) {
  const table = Array.from({ length: 256 }, (_, n) => {
    const value = low + ((high - low) * n) / 255;
    return [...colour(n / 255), strength(value)];
  });
  const paint = (value) => {
    if (Number.isNaN(value) || !strength(value)) return null;
    return table[Math.min(Math.max(Math.round(((value - low) / (high - low)) * 255), 0), 255)];
  };
  const gradient = `linear-gradient(90deg, ${table.filter((_, n) => n % 5 === 0).map((c) => `rgb(${c.slice(0, 3)})`)})`;
  return { ...facts, low, high, paint, gradient };
}

export function doseLayer(dose, volume, shape, prescription) {
  const [low, high] = [0.1 * prescription, 1.1 * prescription];
  const facts = { ...dose, unit: " Gy", prescription, cut: (axis, index) => slice(volume, shape, axis, index) };
  return layer(facts, low, high, (share) => blend(DOSE, share), (value) => (value >= low - 1e-6 ? 1 : 0));
}

export function differenceLayer(first, second, name) {
  const reach = 0.1 * first.prescription;
  function cut(axis, index) {
    const [plane, other] = [first.cut(axis, index), second.cut(axis, index)];
    return { ...plane, data: plane.data.map((value, at) => value - other.data[at]) };
  }
  const facts = { name, unit: " Gy", cut };
  const strength = (value) => Math.min((4 * Math.abs(value)) / reach, 2);
  return layer(facts, -reach, reach, (share) => blend(DIFFERENCE, share), strength);
}

export function gammaLayer(volume, shape) {
  const facts = { name: "Gamma", unit: "", cut: (axis, index) => slice(volume, shape, axis, index) };
  // The colour jumps at 1, where a point starts to fail.
  const colour = (share) => (share < 0.5 ? blend(GAMMA.slice(0, 2), 2 * share) : blend(GAMMA.slice(2), 2 * share - 1));
  return layer(facts, 0, 2, colour, () => 2);
}

// The scale is a fixed share of the prescription, so that a small disagreement also looks small.
export function spreadLayer(volume, shape, prescription) {
  const high = 0.05 * prescription;
  const name = "The networks' disagreement";
  const facts = { name, unit: " Gy", cut: (axis, index) => slice(volume, shape, axis, index) };
  return layer(facts, 0, high, (share) => blend(SPREAD, share), (value) => Math.min((8 * value) / high, 2));
}
