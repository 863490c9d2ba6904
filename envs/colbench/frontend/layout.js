// Stills the page, then lists what it shows. Playwright evaluates this; the page's own scripts are off.
({ width, maxHeight, maxItems }) => {
  // The browser itself moves these two, out of getAnimations' sight.
  for (const bar of document.querySelectorAll("progress:not([value])")) bar.setAttribute("value", 0);
  for (const marquee of document.querySelectorAll("marquee")) {
    const still = document.createElement("div");
    for (const attribute of marquee.attributes) still.setAttributeNode(attribute.cloneNode());
    still.append(...marquee.childNodes);
    marquee.replaceWith(still);
  }
  for (const animation of document.getAnimations()) {
    try {
      animation.finish();
    } catch {
      animation.cancel(); // It has no end.
    }
  }
  for (const drawing of document.querySelectorAll("svg")) {
    drawing.pauseAnimations?.();
    drawing.setCurrentTime?.(0);
  }
  scrollTo({ left: 0, top: 0, behavior: "instant" });
  const root = document.documentElement;
  const height = Math.min(Math.max(root.scrollHeight, innerHeight), maxHeight);

  // Painting a colour reads any of CSS's notations, and blends it with what lies beneath.
  const canvas = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const painted = (colour, beneath) => {
    if (colour === "rgba(0, 0, 0, 0)") return beneath;
    for (const layer of [beneath, colour]) {
      canvas.fillStyle = layer;
      canvas.fillRect(0, 0, 1, 1);
    }
    const channels = [...canvas.getImageData(0, 0, 1, 1).data].slice(0, 3);
    return "#" + channels.map((value) => value.toString(16).padStart(2, "0")).join("");
  };
  const fillOf = (style, beneath) => {
    const firstStop = style.backgroundImage.match(/gradient\(.*?((?:rgba?|oklch|oklab|color)\([^)]*\))/);
    return painted(firstStop ? firstStop[1] : style.backgroundColor, beneath);
  };
  const familyOf = (style) =>
    /mono|courier/i.test(style.fontFamily) ? "monospace"
    : /sans|arial|helvetica|system-ui|verdana/i.test(style.fontFamily) ? "sans-serif"
    : "serif";

  const items = [];
  const add = (kind, edges, more) => {
    const left = Math.round(Math.max(edges.left, 0)), top = Math.round(Math.max(edges.top, 0));
    const right = Math.round(Math.min(edges.right, width)), bottom = Math.round(Math.min(edges.bottom, height));
    if (right - left > 2 && bottom - top > 2) {
      items.push({ kind, left, top, width: right - left, height: bottom - top, ...more });
    }
  };
  const addText = (text, edges, style, beneath) => {
    const words = text.slice(0, 2000).replace(/\s+/g, " ").trim().toWellFormed();
    if (!words) return;
    add("text", edges, {
      text: style.textTransform === "uppercase" ? words.toUpperCase() : words,
      colour: painted(style.color, beneath),
      size: Math.round(parseFloat(style.fontSize)),
      bold: Number(style.fontWeight) >= 600,
      family: familyOf(style),
    });
  };

  let background = "#ffffff";
  const visit = (element, beneath) => {
    const style = getComputedStyle(element);
    if (items.length >= maxItems || style.display === "none" || style.opacity === "0") return;
    const edges = element.getBoundingClientRect(), tag = element.localName;
    const shown = style.visibility === "visible", fill = shown ? fillOf(style, beneath) : beneath;
    const isButton = tag === "input" && ["submit", "button", "reset"].includes(element.type);
    if (["img", "svg", "video"].includes(tag)) return shown && add("picture", edges);
    if (["input", "textarea", "select"].includes(tag) && !isButton) return shown && add("field", edges);
    if (shown) {
      const sides = ["Top", "Right", "Bottom", "Left"];
      const outlined = sides.every((side) => parseFloat(style[`border${side}Width`]) > 0);
      const coversPage = edges.width * edges.height >= 0.95 * width * height;
      if (style.backgroundImage.includes("url(")) add("picture", edges);
      else if (element === root || element === document.body || coversPage) background = fill;
      else if (fill !== beneath || outlined || style.boxShadow !== "none") {
        add("box", edges, { colour: fill, outlined, rounded: parseFloat(style.borderTopLeftRadius) >= 3 });
      }
      if (isButton) addText(element.value, edges, style, fill);
    }
    for (const child of element.childNodes) {
      if (child instanceof Element) visit(child, fill);
      else if (shown && child instanceof Text && items.length < maxItems) {
        const range = new Range();
        range.selectNodeContents(child);
        addText(child.data, range.getBoundingClientRect(), style, fill);
      }
    }
  };
  visit(root, background);
  return { height, background, items };
}
