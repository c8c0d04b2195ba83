// Taking figures and tables out of the page.
const PIXELS_PER_PIXEL = 3;
const LONGEST_SIDE = 16000;

function download(name, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  element("a", { href, download: name.toLowerCase().replace(/[^\p{L}\p{N}.]+/gu, "-") }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

async function rasterized(svg) {
  const image = element("img", { src: `data:image/svg+xml,${encodeURIComponent(svg)}` });
  await image.decode();
  const scale = Math.min(PIXELS_PER_PIXEL, LONGEST_SIDE / Math.max(image.width, image.height));
  const canvas = element("canvas", { width: scale * image.width, height: scale * image.height });
  const context = canvas.getContext("2d");
  context.fillStyle = "#fff";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/png"));
}

const saveButton = (format, what, onclick) =>
  element("button", { "aria-label": `Save ${what} as ${format}`, onclick }, format);

// `content` gives the figure's file name, without its ending, and its SVG.
function figureButtons(what, content) {
  const button = (format, type, convert) =>
    saveButton(format, what, async () => {
      const [name, svg] = await content();
      download(`${name}.${format}`, await convert(svg), type);
    });
  const buttons = [button("SVG", "image/svg+xml", String), button("PNG", "image/png", rasterized)];
  return element("div", { class: "saving" }, "Save as", ...buttons);
}

// As in a run's own files, a text that a spreadsheet would run as a formula gets a ' in front.
function csvField(value) {
  if (typeof value !== "string") return Number.isNaN(value) ? "" : (value ?? "");
  return value && `"${value.replace(/^[=+\-@\t\r\n']/, "'$&").replaceAll('"', '""')}"`;
}

// `content` gives the table's file name and its rows. The byte order mark is for spreadsheets.
const tableButton = (what, content) =>
  saveButton("CSV", what, () => {
    const [name, rows] = content();
    const lines = rows.map((row) => `${row.map(csvField).join(",")}\n`);
    download(`${name}.csv`, `\ufeff${lines.join("")}`, "text/csv");
  });

for (const section of document.querySelectorAll("[data-figure]")) {
  const image = section.querySelector("img");
  const bytes = () => Uint8Array.from(atob(image.src.split(",")[1]), (c) => c.charCodeAt(0));
  const content = () => [section.dataset.figure, new TextDecoder().decode(bytes())];
  image.parentNode.after(figureButtons(image.alt, content));
}

for (const section of document.querySelectorAll("[data-table]")) {
  const [title, table] = [section.dataset.table, section.querySelector("table")];
  const exact = ({ dataset: { number }, textContent }) =>
    number ? Number(number.replace("inf", "Infinity")) : textContent;
  const content = () => [title, [...table.rows].map((row) => [...row.cells].map(exact))];
  const saving = element("div", { class: "saving" }, "Save as", tableButton(title, content));
  table.parentNode.after(saving);
}
