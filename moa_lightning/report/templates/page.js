"use strict";

// A table keeps all its rows as data, and puts only some on the page.
const collator = new Intl.Collator("en", { numeric: true });

for (const block of document.querySelectorAll(".table")) {
  const rows = JSON.parse(block.querySelector("script").textContent);
  const heads = [...block.querySelectorAll("th")];
  const [body, search, more, count] = ["tbody", "input", ".more", "output"].map((s) => block.querySelector(s));
  let shown = body.rows.length;

  const draw = () => {
    const words = search.value.toLowerCase().split(/\s+/);
    const found = rows.filter((row) => words.every((word) => row.join(" ").toLowerCase().includes(word)));
    body.replaceChildren();
    for (const row of found.slice(0, shown)) {
      const line = body.insertRow();
      row.forEach((text, i) => Object.assign(line.insertCell(), { textContent: text, className: heads[i].className }));
    }
    count.textContent = `${body.rows.length} of ${found.length} rows`;
    more.hidden = found.length <= shown;
  };

  heads.forEach((head, i) =>
    head.addEventListener("click", () => {
      const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      const value = (text) => Number(text.replace("inf", "Infinity"));
      const compare = head.className === "number" ? (a, b) => value(a) - value(b) : collator.compare;
      // Blanks come last either way.
      rows.sort((a, b) => (a[i] === "") - (b[i] === "") || sign * compare(a[i], b[i]));
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
      draw();
    }),
  );
  search.addEventListener("input", draw);
  more.addEventListener("click", () => {
    shown *= 4;
    draw();
  });
}

// Plate maps and large heat maps are pictures, with a line of text for each square.
const tip = document.getElementById("tip");

for (const image of document.querySelectorAll("[data-tips]")) {
  const tips = image.dataset.tips.split("\n");
  const columns = Number(image.dataset.columns);
  image.addEventListener("mousemove", (event) => {
    const box = image.getBoundingClientRect();
    const column = Math.floor(((event.clientX - box.left) / box.width) * columns);
    const row = Math.floor(((event.clientY - box.top) / box.height) * (tips.length / columns));
    tip.textContent = tips[row * columns + column] ?? "";
    tip.hidden = !tip.textContent;
    Object.assign(tip.style, { left: `${event.clientX + 12}px`, top: `${event.clientY + 12}px` });
  });
  image.addEventListener("mouseleave", () => (tip.hidden = true));
}
