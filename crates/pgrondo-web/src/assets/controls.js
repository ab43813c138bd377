// The theme, the keyboard, and reading values off a chart.
(() => {
  const root = document.documentElement;
  const one = (selector) => document.querySelector(selector);
  root.classList.add("scripted");

  function storage(use) {
    try {
      return use(localStorage);
    } catch {
      // A browser may forbid storage. The choice then lasts for this page.
      return null;
    }
  }
  root.dataset.theme = storage((store) => store.getItem("pgrondo-theme")) ?? "";

  function switchTheme() {
    const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    const chosen = (root.dataset.theme || system) === "dark" ? "light" : "dark";
    root.dataset.theme = chosen === system ? "" : chosen;
    storage((store) => store.setItem("pgrondo-theme", root.dataset.theme));
  }

  function stepThroughRows(step) {
    const rows = [...document.querySelectorAll("main tbody tr:has(th a)")];
    const at = rows.findIndex((row) => row.contains(document.activeElement));
    rows[Math.max(0, Math.min(rows.length - 1, at + step))]?.querySelector("th a").focus();
  }

  // After an action a job's page has itself as its referrer, so the tab remembers the list too.
  function leadBackToList(event) {
    const crumb = event.target.closest("[data-list]");
    if (one("[data-key=jobs] .filters")) {
      storage(() => sessionStorage.setItem("pgrondo-list", location.href));
    } else if (crumb) {
      crumb.href = storage(() => sessionStorage.getItem("pgrondo-list")) ?? crumb.href;
    }
  }

  // A form that is sent twice would tell only of the second time, when nothing was left to do.
  let sentAt = -Infinity;
  addEventListener("submit", (event) => {
    if (event.target.method !== "post") return;
    if (event.timeStamp - sentAt < 1000) event.preventDefault();
    else sentAt = event.timeStamp;
  });

  // A plot lists its points as `x|label`, with x from 0 to 1.
  const pointsOf = (plot) => plot.dataset.points.split(";").map((point) => point.split("|"));
  let probed = 0;

  function probe(plot, choose) {
    const marker = one("#probe");
    if (!marker) return;
    marker.hidden = !plot?.dataset.points;
    if (marker.hidden) return;
    const points = pointsOf(plot);
    const box = plot.getBoundingClientRect();
    probed = Math.max(0, Math.min(points.length - 1, choose(points, box)));
    const [x, label] = points[probed];
    marker.style.left = `${scrollX + box.left + x * box.width}px`;
    marker.style.top = `${scrollY + box.top}px`;
    marker.style.height = `${box.height}px`;
    marker.firstChild.textContent = label;
    marker.firstChild.style.translate = `${-100 * x}%`;
  }

  addEventListener("pointermove", (event) => {
    probe(event.target.closest?.(".plot"), (points, box) => {
      const gaps = points.map(([x]) => Math.abs(box.left + x * box.width - event.clientX));
      return gaps.indexOf(Math.min(...gaps));
    });
  });
  addEventListener("focusin", (event) => probe(event.target.closest(".plot"), () => Infinity));

  // On a phone, the rows of sections and states are wider than the screen.
  addEventListener("DOMContentLoaded", () => {
    for (const link of document.querySelectorAll("nav [aria-current]")) {
      const row = link.parentElement;
      row.scrollLeft = link.offsetLeft - (row.clientWidth - link.offsetWidth) / 2;
    }
  });

  addEventListener("click", (event) => {
    // The second click of a double click may land on the next page, on whatever button is there.
    if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
    leadBackToList(event);
    if (event.target.closest("[data-theme-switch]")) switchTheme();
    if (event.target.closest("[data-help]")) one("#help").showModal();
  });

  const shortcuts = {
    "/": () => one(".find input").focus(),
    "?": () => one("#help").showModal(),
    j: () => stepThroughRows(1),
    k: () => stepThroughRows(-1),
    p: () => one(".pulse").click(),
    t: switchTheme,
  };
  let going = false;

  addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey || !one("#help")) return;
    if (target.closest("input, select, textarea, dialog")) return;
    const page = going && one(`nav [data-shortcut="${CSS.escape(key)}"]`);
    const step = target.matches(".plot") && { ArrowLeft: -1, ArrowRight: 1 }[key];
    going = key === "g";
    if (page) page.click();
    else if (step) probe(target, () => probed + step);
    else if (Object.hasOwn(shortcuts, key)) shortcuts[key]();
    else return;
    event.preventDefault();
  });
})();
