// Each answer beside its context. Choosing a word or a head lights up the spans that it attends to.
const traced = JSON.parse(byId("panel-data").textContent);
const selection = { example: null, attention: null, word: null, head: null };
const DARKEST_VEIL = 0.8;

const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2 }).format;
const allOr = (chosen, items) => (chosen === null ? [...items.keys()] : [chosen]);

// The attention (heads, words, spans) is stored as 16-bit square roots.
function unpackAttention(text) {
  const bytes = new DataView(bytesOfBase64(text).buffer);
  const level = (_, index) => (bytes.getUint16(2 * index, true) / 0xffff) ** 2;
  return Float32Array.from({ length: bytes.byteLength / 2 }, level);
}

// Returns each span's share of the attention from the chosen words, as a mean over these heads.
function spanShares(heads) {
  const { example, attention } = selection;
  const words = allOr(selection.word, example.words);
  const tokenCount = words.reduce((sum, word) => sum + example.token_counts[word], 0);
  const shares = example.spans.map(() => 0);
  for (const head of heads) {
    for (const word of words) {
      const offset = (head * example.words.length + word) * shares.length;
      const weight = example.token_counts[word] / tokenCount / heads.length;
      for (const span of shares.keys()) shares[span] += weight * attention[offset + span];
    }
  }
  return shares;
}

// A new paragraph begins with each item of a list, each turn, and after a blank line.
function contextParagraphs(spans) {
  const paragraphs = [];
  for (const [index, span] of spans.entries()) {
    const before = spans[index - 1];
    const isNewText = before?.item !== span.item || before?.segment !== span.segment;
    if (isNewText || span.start - before.end > 1) paragraphs.push(element("p", { dir: "auto" }));
    if (isNewText && span.item !== null) {
      paragraphs.at(-1).append(element("span", { class: "label" }, `${span.segment} ${span.item}`), " ");
    }
    paragraphs.at(-1).append(element("span", { class: "source" }, span.text), " ");
  }
  return paragraphs;
}

function photoFrame({ jpeg, size: [width, height] }, number) {
  const image = element("img", { alt: `Image ${number}`, src: `data:image/jpeg;base64,${jpeg}` });
  const frame = element("div", { class: "photo" }, image, element("canvas"));
  frame.style.setProperty("--aspect", width / height);
  return frame;
}

// The photo is veiled, and each patch shows through as far as it is attended to.
function lightPatches(lights, first) {
  const { spans, images } = selection.example;
  for (const [number, canvas] of [...byId("sources-context").querySelectorAll("canvas")].entries()) {
    const [width, height] = images[number].size;
    const scale = 1000 / Math.max(width, height);
    Object.assign(canvas, { width: scale * width, height: scale * height });
    const pen = canvas.getContext("2d");
    const boxOf = (span) => {
      const [left, top, right, bottom] = [span.left, span.top, span.right, span.bottom].map((side) =>
        Math.round(scale * side),
      );
      return [left, top, right - left, bottom - top];
    };
    pen.fillStyle = `rgb(0 0 0 / ${DARKEST_VEIL})`;
    pen.fillRect(0, 0, canvas.width, canvas.height);
    for (const [index, span] of spans.entries()) {
      if (span.item !== number) continue;
      pen.clearRect(...boxOf(span));
      pen.fillStyle = `rgb(0 0 0 / ${DARKEST_VEIL * (1 - Math.sqrt(lights[index]))})`;
      pen.fillRect(...boxOf(span));
    }
    Object.assign(pen, { strokeStyle: "#ffaa00", lineWidth: 4 });
    if (spans[first].item === number) pen.strokeRect(...boxOf(spans[first]));
  }
}

function lightTexts(lights, first, shares) {
  const context = byId("sources-context");
  const nodes = context.querySelectorAll(".source");
  for (const [index, node] of nodes.entries()) {
    node.style.setProperty("--light", lights[index]);
    node.classList.toggle("first", index === first);
    node.title = describeSpan(index, shares[index]);
  }
  // Only the context scrolls, so that the chosen word stays in sight.
  context.scrollTop = nodes[first].offsetTop - context.clientHeight / 3;
}

function describeSpan(index, share) {
  const span = selection.example.spans[index];
  const name = "region" in span ? `Patch ${span.text}` : `Span ${span.span}`;
  const gets = `${name} gets ${percent(share)} of the attention.`;
  if (span.drop === null) return gets;
  const removed = "region" in span ? "its region" : "it";
  return `${gets} Removing ${removed} costs the whole answer ${span.drop.toFixed(2)} nats.`;
}

function showHeads(first) {
  const shares = traced.heads.map((_, head) => spanShares([head])[first]);
  const highest = Math.max(...shares) || 1;
  for (const [head, button] of [...byId("sources-heads").children].entries()) {
    button.setAttribute("aria-pressed", head === selection.head);
    button.querySelector(".bar").style.width = `${(100 * shares[head]) / highest}%`;
    button.lastChild.textContent = percent(shares[head]);
  }
}

function selectSources(changes) {
  Object.assign(selection, changes);
  const shares = spanShares(allOr(selection.head, traced.heads));
  const highest = shares.reduce((a, b) => Math.max(a, b));
  const first = shares.indexOf(highest);
  const lights = shares.map((share) => share / (highest || 1));
  if (selection.example.images.length > 0) lightPatches(lights, first);
  else lightTexts(lights, first, shares);
  byId("sources-status").textContent = describeSpan(first, highest);
  byId("sources-whole").setAttribute("aria-pressed", selection.word === null);
  for (const [word, button] of byId("sources-answer").querySelectorAll("button").entries()) {
    button.setAttribute("aria-pressed", word === selection.word);
  }
  showHeads(first);
}

// Choosing a word or a head a second time lets go of it.
const toggling = (name, value) => () =>
  selectSources({ [name]: selection[name] === value ? null : value });

function showAnswer(example) {
  byId("sources-question").textContent = example.question;
  const words = example.words.flatMap((text, word) => {
    const [, before, letters, after] = text.match(/^(\s*)(.*?)(\s*)$/s);
    return [before, element("button", { onclick: toggling("word", word) }, letters || "·"), after];
  });
  byId("sources-answer").replaceChildren(...words);
  const hasImages = example.images.length > 0;
  const context = hasImages ? example.images.map(photoFrame) : contextParagraphs(example.spans);
  byId("sources-context").replaceChildren(...context);
  selectSources({ example, attention: unpackAttention(example.attention), word: null });
}

for (const [head, name] of traced.heads.entries()) {
  const parts = [element("span", {}, name), element("span", { class: "bar" }), element("span")];
  byId("sources-heads").append(element("button", { onclick: toggling("head", head) }, ...parts));
}
for (const [value, { input, question }] of traced.examples.entries()) {
  byId("sources-input").append(element("option", { value }, `${input}: ${question.slice(0, 120)}`));
}
byId("sources-input").onchange = (event) => showAnswer(traced.examples[event.target.value]);
byId("sources-whole").onclick = () => selectSources({ word: null });
if (traced.examples.length < traced.inputs) {
  byId("sources-count").textContent =
    `This page has ${traced.examples.length} of the ${traced.inputs} inputs. sources.csv has the scores of all.`;
}
showAnswer(traced.examples[0]);
