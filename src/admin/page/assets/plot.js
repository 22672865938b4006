// A small plot of the last two minutes.

import { h } from "./dom.js";

/** @typedef {{ field: Rate | Latency, label: string, tone: Tone }} Series */

const POINTS = 120;
const HEIGHT = 100;

/**
 * The first series is the main one.
 * @param {string} title
 * @param {Point[]} trend
 * @param {Series[]} series
 * @param {(value: number) => string} format
 */
export function plot(title, trend, series, format) {
  const values = series.map(({ field }) => trend.map((point) => point[field]));
  const peak = Math.max(0, ...values.flat().map((value) => value ?? 0));
  const latest = values.map((all) => all.slice(-5).findLast((value) => value !== null) ?? null);
  const text = (/** @type {number | null} */ value) => (value === null ? "–" : format(value));
  const lines = series.map(({ tone }, index) => {
    const isDrawn = values[index].some((value) => value);
    return h(`g.${tone}`, {}, isDrawn && paths(values[index], peak, index === 0));
  });
  const drawing = h(
    "svg",
    {
      viewBox: `0 0 ${POINTS - 1} ${HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${title} in the last two minutes: at most ${format(peak)}`,
    },
    lines.toReversed(),
  );
  const others = series.slice(1).map(({ label, tone }, index) => {
    return h(`span.key.${tone}`, {}, `${text(latest[index + 1])} ${label}`);
  });
  return h(
    "figure.card.plot",
    {},
    h(
      "figcaption",
      {},
      h("span", {}, title),
      h("span.faint", {}, peak > 0 && `peak ${format(peak)}`),
    ),
    h("p", {}, h("strong", {}, text(latest[0])), " ", h("span.faint", {}, series[0].label)),
    h("p.keys", {}, others),
    peak > 0 ? drawing : h("div.idle.faint", {}, "None in the last two minutes"),
  );
}

/**
 * The line passes over seconds that have no value.
 * @param {(number | null)[]} values
 * @param {number} peak
 * @param {boolean} isFilled
 */
function paths(values, peak, isFilled) {
  const points = values.flatMap((value, index) => {
    if (value === null) return [];
    return [[POINTS - values.length + index, (HEIGHT - (value / peak) * HEIGHT).toFixed(1)]];
  });
  const line = `M${points[0]}L${points.join("L")}`;
  const area = `${line}V${HEIGHT}H${points[0][0]}Z`;
  return [isFilled && h("path.area", { d: area }), h("path.line", { d: line })];
}
