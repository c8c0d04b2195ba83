// The buttons that save the page's figures and tables as files.
const PNG_SCALE = 3;
const LONGEST_PNG_SIDE = 16000;

function download(name, content, type) {
  const href = URL.createObjectURL(new Blob([content], { type }));
  const fileName = name.toLowerCase().replace(/[^\p{L}\p{N}.]+/gu, "-");
  element("a", { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}

async function svgToPng(svg) {
  const image = element("img", { src: `data:image/svg+xml,${encodeURIComponent(svg)}` });
  await image.decode();
  const scale = Math.min(PNG_SCALE, LONGEST_PNG_SIDE / Math.max(image.width, image.height));
  const canvas = element("canvas", { width: scale * image.width, height: scale * image.height });
  const context = canvas.getContext("2d");
  context.fillStyle = "#fff";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.drawImage(image, 0, 0, canvas.width, canvas.height);
  return new Promise((resolve) => canvas.toBlob(resolve, "image/png"));
}

const saveButton = (format, description, onclick) =>
  element("button", { "aria-label": `Save ${description} as ${format}`, onclick }, format);

// `getFigure` returns the figure's SVG and its file name, without the extension.
function figureButtons(description, getFigure) {
  const button = (format, type, convert) =>
    saveButton(format, description, async () => {
      const { name, svg } = await getFigure();
      download(`${name}.${format}`, await convert(svg), type);
    });
  const buttons = [button("SVG", "image/svg+xml", String), button("PNG", "image/png", svgToPng)];
  return element("div", { class: "saving" }, "Save as", ...buttons);
}

// As in a run's CSV files, a text that a spreadsheet would run as a formula gets a ' in front.
function csvField(value) {
  if (Number.isNaN(value) || value === "") return "";
  if (typeof value !== "string") return value ?? "";
  const escaped = value.replace(/^[=+\-@\t\r\n']/, "'$&").replaceAll('"', '""');
  return `"${escaped}"`;
}

// `getTable` returns the table's file name and its rows. The byte order mark is for spreadsheets.
const tableButton = (description, getTable) =>
  saveButton("CSV", description, () => {
    const { name, rows } = getTable();
    const lines = rows.map((row) => `${row.map(csvField).join(",")}\n`);
    download(`${name}.csv`, `\ufeff${lines.join("")}`, "text/csv");
  });

// Returns a cell's number with all its digits, or its text if it holds no number.
function exactCellValue(cell) {
  const { number } = cell.dataset;
  return number ? Number(number.replace("inf", "Infinity")) : cell.textContent;
}

for (const section of document.querySelectorAll("[data-figure]")) {
  const image = section.querySelector("img");
  const getFigure = () => {
    const [, base64] = image.src.split(",");
    return { name: section.dataset.figure, svg: new TextDecoder().decode(bytesOfBase64(base64)) };
  };
  image.parentNode.after(figureButtons(image.alt, getFigure));
}

for (const section of document.querySelectorAll("[data-table]")) {
  const title = section.dataset.table;
  const table = section.querySelector("table");
  const getTable = () => ({
    name: title,
    rows: [...table.rows].map((row) => [...row.cells].map(exactCellValue)),
  });
  const saving = element("div", { class: "saving" }, "Save as", tableButton(title, getTable));
  table.parentNode.after(saving);
}
