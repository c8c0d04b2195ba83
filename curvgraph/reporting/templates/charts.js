// What all charts share: number formats, colour scales, and a figure that holds a Vega chart.
const HIGHLIGHT_COLOUR = "#e08a00";
const MISSING_COLOUR = "#999";
const largest = (values) => values.reduce((a, b) => (b > a ? b : a), -Infinity);
const smallest = (values) => values.reduce((a, b) => (b < a ? b : a), Infinity);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const capitalized = (text) => text[0].toUpperCase() + text.slice(1);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function formatNumber(value) {
  if (!isKnown(value)) return "none";
  return value === 0 || Math.abs(value) >= 0.01 ? value.toFixed(3) : value.toPrecision(2);
}

// Formats a number of which the page has only three digits. An undefined one stays undefined.
const formatThreeDigits = (value) =>
  value && value < 1e-3 ? value.toExponential(2) : value?.toPrecision(3);

// These are short forms for a Vega mark. A plain string as a mark's property is a Vega expression,
// so a user's text must never be given as one.
const fixed = (value) => ({ value });
const scaled = (scale, field) => ({ scale, field });

function mark(type, dataset, properties, options = {}) {
  const encodings = Object.entries(properties).map(([name, encoding]) => [
    name,
    typeof encoding === "string" ? { signal: encoding } : encoding,
  ]);
  return {
    type,
    from: dataset ? { data: dataset } : null,
    aria: false,
    encode: { update: Object.fromEntries(encodings) },
    ...options,
  };
}

const datasets = (rowsByName) =>
  Object.entries(rowsByName).map(([name, values]) => ({ name, values }));
const TEXT_COLOUR = fixed("currentColor");
const PASSIVE = { interactive: false };

// `kind` is a column's scale, or "lines" for a graph's edges.
// Curvature always has the same range, unless the reader stretches it.
function colourRange(kind, values) {
  const known = values.filter(isKnown);
  const [low, high] = known.length > 0 ? [smallest(known), largest(known)] : [0, 1];
  const largestMagnitude = Math.max(-low, high) || 1;
  const palette = data.palettes[kind];
  if (kind === "difference" || (kind === "lines" && state.stretch)) {
    return { palette, domain: [-largestMagnitude, largestMagnitude] };
  }
  if (kind !== "amount" && !state.stretch) return { palette, domain: [-1, 1] };
  return {
    palette: data.palettes.amount,
    domain: low < high ? [low, high] : [low - 0.5, low + 0.5],
  };
}

function colourOf({ palette, domain: [low, high] }, value) {
  if (!isKnown(value)) return MISSING_COLOUR;
  const share = clamp((value - low) / (high - low), 0, 1);
  return palette[Math.round(share * (palette.length - 1))];
}

// Returns the red, green and blue of a colour such as "#e08a00", each from 0 to 255.
const channelsOf = (colour) =>
  [1, 3, 5].map((start) => parseInt(colour.slice(start, start + 2), 16));

// Returns black or white, whichever is easier to read on this background.
function textColourOn(background) {
  const [red, green, blue] = channelsOf(background).map((channel) => (channel / 255) ** 2.2);
  const luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue;
  return luminance > 0.19 ? "#000" : "#fff";
}

const colourScale = ({ palette, domain }, type = "linear") => ({
  name: "colour",
  type,
  domain,
  zero: false,
  range: { scheme: palette },
});

const colourLegend = (title, length, offset = 8) => ({
  fill: "colour",
  type: "gradient",
  title,
  orient: "bottom",
  direction: "horizontal",
  gradientLength: length,
  gradientThickness: 8,
  tickCount: Math.floor(length / 45),
  offset,
});

// The text of axes and legends follows the page's theme, and in a saved file it is black.
const GUIDE_TEXT = {
  labelColor: "currentColor",
  titleColor: "currentColor",
  labelFontSize: 11,
  titleFontSize: 12,
};
const THEME = {
  aria: false,
  font: "DejaVu Sans, Verdana, sans-serif",
  title: {
    color: "currentColor",
    fontSize: 12,
    fontWeight: "normal",
    anchor: "start",
    frame: "bounds",
  },
  text: { fill: "currentColor", fontSize: 11 },
  axis: {
    ...GUIDE_TEXT,
    titleFontWeight: "normal",
    domainColor: "#888",
    tickColor: "#888",
    labelOverlap: true,
    labelSeparation: 3,
  },
  legend: { ...GUIDE_TEXT, titleFontWeight: "normal", titleLimit: 300, labelLimit: 120 },
};
// The page does not allow eval, so `ast` makes Vega interpret its expressions.
const EMBED_OPTIONS = {
  mode: "vega",
  renderer: "svg",
  actions: false,
  defaultStyle: false,
  ast: true,
  hover: false,
  config: THEME,
  tooltip: { disableDefaultStyle: true },
};

const INVALID_IN_XML = /[^\t\n\r\x20-\ud7ff\ue000-\ufffd\u{10000}-\u{10ffff}]/gu;

// A figure that shows one chart after another. With `onkeydown` it can take the keyboard's focus.
class Chart {
  // Returns the signals' values that hide the highlights of a choice in a saved figure.
  signalsForSaving = () => ({});

  constructor(figure, description, onkeydown) {
    const roleAttributes = onkeydown
      ? { role: "application", tabindex: 0, onkeydown }
      : { role: "img" };
    this.figure = figure;
    this.frame = element("div", {
      class: "chart",
      "aria-label": capitalized(description),
      ...roleAttributes,
    });
    this.caption = element("figcaption", { class: "caption" });
    const buttons = figureButtons(description, () => this.toFile());
    figure.append(this.frame, buttons, this.caption);
  }

  get width() {
    return Math.max(Math.floor(this.figure.clientWidth), 240);
  }

  // Each of the `listeners` gets the datum of the mark that an event hit, and then the event.
  async show(fileName, spec, caption = "", listeners = {}) {
    const holder = element("div");
    const embedded = await vegaEmbed(holder, { padding: 3, ...spec }, EMBED_OPTIONS);
    for (const [type, listener] of Object.entries(listeners)) {
      embedded.view.addEventListener(type, (event, item) => listener(item?.datum ?? {}, event));
    }
    // Vega refers to a gradient by the page's address, which changes. A notebook's frame has none.
    for (const colourBar of holder.querySelectorAll('[fill^="url("]')) {
      colourBar.setAttribute("fill", colourBar.getAttribute("fill").replace(/\(.*#/, "(#"));
    }
    this.embedded?.finalize();
    this.embedded = embedded;
    this.fileName = fileName;
    const scrollPosition = this.frame.scrollLeft;
    this.frame.replaceChildren(holder);
    this.frame.scrollLeft = scrollPosition;
    this.caption.textContent = caption;
  }

  async setSignals(signals) {
    const view = this.embedded?.view;
    for (const [name, value] of Object.entries(signals)) view?.signal(name, value);
    await view?.runAsync();
  }

  // Returns the chart's file name and its SVG, in black on white.
  async toFile() {
    const { view } = this.embedded;
    const savingSignals = this.signalsForSaving();
    const currentSignals = Object.fromEntries(
      Object.keys(savingSignals).map((name) => [name, view.signal(name)]),
    );
    await this.setSignals(savingSignals);
    const svg = (await view.toSVG()).replace(INVALID_IN_XML, "\ufffd");
    await this.setSignals(currentSignals);
    const background = '<rect width="100%" height="100%" fill="#fff"/>';
    return {
      name: this.fileName,
      svg: svg.replace(/<svg[^>]*>/, `$&${background}`).replaceAll('="currentColor"', '="#000"'),
    };
  }
}

// Makes a function that takes a key and then the arguments of `work`.
// It calls `work` only if the key has changed since the last call.
function whenChanged(work) {
  let lastKey;
  return async (key, ...workArguments) => {
    const currentKey = JSON.stringify(key);
    if (currentKey === lastKey) return;
    lastKey = currentKey;
    await work(...workArguments);
  };
}
