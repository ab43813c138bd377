// Keeps a page current: fetches it again, and patches the differences in, so that the focus, the
// selection and half-typed fields survive. A hidden tab asks for nothing.
(() => {
  const PATIENCE_MS = 30_000;
  const PENDING_MS = 300;
  let paused = false;
  let busy = false;
  let timer;

  // Rows are matched by key: by position, a focused button could come to mean another job.
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

  function patch(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
      return;
    }
    if (old.isEqualNode(fresh) || old.matches("[data-hold]:hover")) return;
    for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
      const value = fresh.getAttribute(name);
      if (name === "open" || value === old.getAttribute(name)) continue;
      if (value === null) old.removeAttribute(name);
      else old.setAttribute(name, value);
    }
    patchChildren(old, fresh);
  }

  function patchChildren(old, fresh) {
    const spare = new Map();
    for (const node of old.childNodes) {
      if (!spare.has(keyOf(node))) spare.set(keyOf(node), []);
      spare.get(keyOf(node)).push(node);
    }
    const wanted = [...fresh.childNodes].map((node) => {
      const twin = spare.get(keyOf(node))?.shift();
      if (twin) patch(twin, node);
      return twin ?? node;
    });
    for (const node of [...spare.values()].flat()) node.remove();
    // Moving a node takes its focus away, so the others move around the one that has it.
    const anchor = wanted.findIndex((node) => node.contains(document.activeElement));
    let next = null;
    for (let index = wanted.length - 1; index >= 0; index--) {
      const node = wanted[index];
      const placed = node.parentNode === old && node.nextSibling === next;
      if (index !== anchor && !placed) old.insertBefore(node, next);
      next = node;
    }
  }

  function report(trouble) {
    document.querySelector("#offline").textContent = trouble;
    const pulse = document.querySelector(".pulse");
    const offline = trouble || document.querySelector("main").dataset.status === "away";
    pulse.textContent = pulse.dataset.state = paused ? "Paused" : offline ? "Offline" : "Live";
  }

  function show(page) {
    const main = document.querySelector("main");
    const fresh = page.querySelector("main");
    const { status } = fresh.dataset;
    if (status === "signed-out") return location.reload();
    // What was last known is worth more than a placeholder.
    const keep = main.dataset.status === "ready" && (status === "away" || status === "pending");
    if (!keep) {
      patch(main, fresh);
      document.title = page.title;
    }
    const away = keep && status === "away";
    report(away ? `${fresh.querySelector("h1").textContent}. This is the last that was known.` : "");
  }

  async function refresh() {
    if (busy || paused || document.hidden) return;
    busy = true;
    try {
      const response = await fetch(location.href, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!paused) show(page);
    } catch {
      report("The dashboard's server does not answer. This is the last that was known.");
    }
    busy = false;
    schedule();
  }

  function schedule() {
    clearTimeout(timer);
    const { refresh: every, status } = document.querySelector("main").dataset;
    if (every) timer = setTimeout(refresh, status === "pending" ? PENDING_MS : Number(every));
  }

  addEventListener("DOMContentLoaded", () => {
    const pulse = document.querySelector(".pulse");
    if (!pulse) return;
    // The outcome of an action is told once, not again on a reload or to whoever gets the link.
    const address = new URL(location.href);
    if (address.searchParams.has("done")) {
      for (const name of ["done", "n"]) address.searchParams.delete(name);
      history.replaceState(null, "", address);
    }
    const resume = () => document.querySelector("main").dataset.refresh && refresh();
    pulse.addEventListener("click", () => {
      paused = !paused;
      report("");
      resume();
    });
    document.addEventListener("visibilitychange", resume);
    report("");
    schedule();
  });
})();
