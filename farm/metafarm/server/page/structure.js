// Draws a cell twice: from above, and as a stack seen from one corner.

import { div, format, h } from "./dom.js";

const MATERIALS = ["#5b7fa6", "#e8c987", "#8fb996", "#c98b8b", "#a08bc0", "#7fc4c9", "#b5b5b5"];
const SIDE = 250; // the width of the view from above, in SVG units
const RISE = 110; // the greatest height of the stack, in SVG units

function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const outline = (rings) => rings.map((ring) => `M${ring.join("L")}Z`).join("");

// Lists the facts about a cell that the drawing does not show.
function notes({ lattice, period, light, crystal_angles, substrate, unit }) {
  return [
    lattice === "hexagonal" && `hexagonal lattice of pitch ${format(period[0])} ${unit}`,
    light.angle && `lit from ${light.from} at ${format(light.angle)}°`,
    light.azimuth && `azimuth ${format(light.azimuth)}°`,
    ...Object.entries(crystal_angles).map(([name, turn]) => `${name}: first axis at ${format(turn)}°`),
    substrate && `substrate ${format(substrate.thickness)} ${unit} thick, then ${substrate.behind}`,
  ].filter(Boolean);
}

export function drawStructure(element, cell) {
  const [px, py] = cell.period;
  const patterned = cell.layers.flatMap((layer) => layer.regions.map((region) => region.material));
  const solids = [...new Set([...patterned, ...cell.materials])].filter((name) => name !== "air");
  const colour = (name) => MATERIALS[solids.indexOf(name) % MATERIALS.length];
  const whole = [
    [
      [-px, -py],
      [px, -py],
      [px, py],
      [-px, py],
    ].map(([x, y]) => [x / 2, y / 2]),
  ];
  // A layer's fill is the cell less its regions, so that air in it shows as a hole.
  const sheet = (layer, shade) =>
    [{ material: layer.fill, rings: [...whole, ...layer.regions.flatMap((r) => r.rings)] }, ...layer.regions]
      .filter(({ material }) => material !== "air")
      .map(({ material, rings }) => {
        const fill = `color-mix(in srgb, ${colour(material)}, black ${shade}%)`;
        return svg("path", { d: outline(rings), fill, "fill-rule": "evenodd" });
      });

  const longest = Math.max(px, py);
  const layers = [{ fill: cell.below, regions: [], thickness: longest / 16 }, ...cell.layers];
  const flat = SIDE / longest;
  const above = svg(
    "g",
    { class: "above", transform: `translate(135 155) scale(${flat} ${-flat})` },
    ...layers.flatMap((layer) => sheet(layer, 0)),
    svg("path", { d: outline(whole), fill: "none", stroke: "#8a94a3", "stroke-width": 1 / flat }),
  );

  const height = layers.reduce((sum, layer) => sum + layer.thickness, 0);
  const slanted = 0.8 * flat;
  const rise = Math.min(0.85 * slanted, RISE / height);
  const stack = svg("g", {});
  let level = 160 + (height * rise) / 2;
  for (const layer of layers.filter(({ fill, regions }) => fill !== "air" || regions.length)) {
    // A wall is a pile of slices, about one to each pixel. A sloped one changes its outline.
    const outlines = layer.slices ?? [layer];
    const slices = Math.max(1, Math.ceil(layer.thickness * rise));
    for (let slice = 1; slice <= slices; slice++) {
      level -= (layer.thickness * rise) / slices;
      const turn = `translate(425 ${level}) scale(${slanted} ${-slanted / 2}) rotate(-30)`;
      const shade = slice === slices ? 0 : 32 - (14 * slice) / slices;
      const section = outlines[Math.floor(((slice - 0.5) / slices) * outlines.length)];
      stack.append(svg("g", { transform: turn }, ...sheet(section, shade)));
    }
  }

  const tall = cell.layers.reduce((sum, layer) => sum + layer.thickness, 0);
  const picture = svg(
    "svg",
    { viewBox: "0 0 570 320", role: "img", "aria-label": "The cell's structure" },
    above,
    stack,
    svg("text", { x: 135, y: 305 }, `from above, ${format(px)} × ${format(py)} ${cell.unit}`),
    svg("text", { x: 425, y: 305 }, `${format(tall)} ${cell.unit} of layers`),
  );
  const key = (name) => h("span", {}, h("i", { style: `background: ${colour(name)}` }), name);
  const facts = notes(cell).map((note) => h("span", {}, note));
  element.replaceChildren(picture, div("legend", [...solids.map(key), ...facts]));
}
