// Keeps a page current: fetches it again, and patches the differences in, so that the focus, the
// selection and half-typed fields survive. A hidden tab asks for nothing. Whenever what is shown
// is not current, the page says so, and why.
(() => {
  const PATIENCE_MS = 30_000;
  const PENDING_MS = 300;
  // Figures may be this much older than the refresh before the page calls them delayed.
  const SLACK_MS = 10_000;
  const NOTICE_MS = 6000;
  const one = (selector) => document.querySelector(selector);
  let paused = false;
  let busy = false;
  let timer;
  let trouble = "";
  // When the newest figures that have arrived were read, and the page that waits to show them.
  let readAt;
  let withheld = null;
  // What the pointer is over, if that must not change under it.
  let holder = null;
  let next;

  // Rows are matched by key: by position, a focused button could come to mean another job.
  const keyOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

  function patch(old, fresh) {
    if (old.nodeType !== Node.ELEMENT_NODE) {
      if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
      return;
    }
    if (old.isEqualNode(fresh) || (old === holder && !holdsPage())) return;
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
    let following = null;
    for (let index = wanted.length - 1; index >= 0; index--) {
      const node = wanted[index];
      const placed = node.parentNode === old && node.nextSibling === following;
      if (index !== anchor && !placed) old.insertBefore(node, following);
      following = node;
    }
  }

  // If the focused row goes, the focus moves to the nearest row's link, and never to a button.
  function keepingFocus(change) {
    const focused = document.activeElement;
    const row = focused.closest("main tr");
    const rows = row ? [...row.parentElement.children] : [];
    const at = rows.indexOf(row);
    const wasInside = one("main").contains(focused);
    change();
    if (!wasInside || focused.isConnected) return;
    const near = [...rows.slice(at), ...rows.slice(0, at).reverse()].find((it) => it.isConnected);
    const target = near?.querySelector("a") ?? (row && one("main tbody th a")) ?? one("main");
    target.focus({ preventScroll: true });
  }

  // Anything above a list could push its rows, so a list holds the whole page. The buttons at the
  // top of a page hold only themselves, and a search that is under way only adds rows at the end.
  const holdsPage = () => holder?.isConnected && holder.dataset.hold !== "buttons";
  const isHeld = () => holdsPage() && !one("main[data-unfinished]");

  function report() {
    const { refresh: every, status } = one("main").dataset;
    const age = Date.now() - readAt;
    const isDelayed = every && !paused && age > Number(every) + SLACK_MS;
    const delay = `These figures were read at ${new Date(readAt).toISOString().slice(11, 19)} UTC.`;
    const message = trouble || (isDelayed ? `The database is slow to answer. ${delay}` : "");
    if (one("#offline").textContent !== message) one("#offline").textContent = message;
    const states = {
      Paused: paused,
      Offline: trouble || status === "away",
      Delayed: isDelayed,
      Held: isHeld(),
      Live: true,
    };
    const pulse = one(".pulse");
    const state = Object.keys(states).find((name) => states[name]);
    if (pulse.dataset.state !== state) pulse.textContent = pulse.dataset.state = state;
    pulse.hidden = !every;
    one("#held").hidden = !(state === "Held" && withheld?.differs);
  }

  // The buttons follow the state, so once they change, a notice may no longer be true.
  const buttons = () => [...document.querySelectorAll("main form[method]")].map((it) => it.action);

  function show(page) {
    const before = buttons().join();
    withheld = null;
    keepingFocus(() => patch(one("main"), page.querySelector("main")));
    document.title = page.title;
    if (buttons().join() !== before) one("#notice.good")?.remove();
  }

  function receive(page) {
    const fresh = page.querySelector("main");
    const { status, age } = fresh.dataset;
    if (status === "signed-out") return location.reload();
    // What was last known is worth more than a placeholder.
    const keep = one("main").dataset.status === "ready" && ["away", "pending"].includes(status);
    const isAway = keep && status === "away";
    trouble = isAway
      ? `${fresh.querySelector("h1").textContent}. This is the last that was known.`
      : "";
    if (keep) return;
    readAt = Date.now() - Number(age);
    next = fresh.dataset.next;
    if (isHeld()) withheld = { page, differs: fresh.textContent !== one("main").textContent };
    else show(page);
  }

  async function refresh() {
    if (busy || paused || document.hidden) return;
    busy = true;
    try {
      const response = await fetch(next ?? location.href, {
        // A page may link back to where its reader came from.
        referrer: document.referrer.startsWith(`${location.origin}/`) ? document.referrer : "",
        signal: AbortSignal.timeout(PATIENCE_MS),
      });
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!paused) receive(page);
    } catch {
      trouble = "The dashboard's server does not answer. This is the last that was known.";
    }
    busy = false;
    report();
    schedule();
  }

  function schedule() {
    clearTimeout(timer);
    const { refresh: every, status, unfinished } = one("main").dataset;
    const isEager = unfinished !== undefined && !trouble;
    const wait = isEager ? 0 : status === "pending" ? PENDING_MS : Number(every);
    if (every) timer = setTimeout(refresh, wait);
  }

  function hold(element) {
    if (element === holder) return;
    holder = element;
    if (withheld && !isHeld() && !paused) show(withheld.page);
    report();
  }

  function resume() {
    // The time in which nothing was asked for is no fault of the database's.
    readAt = Date.now();
    report();
    if (one("main").dataset.refresh) refresh();
  }

  addEventListener("DOMContentLoaded", () => {
    if (!one(".pulse")) return;
    const shown = one("main").dataset;
    readAt = Date.now() - Number(shown.age);
    next = shown.next;
    // The outcome of an action is told once, not again on a reload or to whoever gets the link.
    const address = new URL(shown.address ?? location.href, location.href);
    for (const name of ["done", "n"]) address.searchParams.delete(name);
    if (address.href !== location.href) history.replaceState(null, "", address);
    setTimeout(() => one("#notice.good")?.remove(), NOTICE_MS);
    addEventListener("pagehide", () => one("#notice")?.remove());
    one("#notice")?.addEventListener("click", (event) => event.currentTarget.remove());

    one(".pulse").addEventListener("click", () => {
      paused = !paused;
      resume();
    });
    document.addEventListener("visibilitychange", resume);
    // A finger leaves when it lifts, unlike the :hover that it leaves behind.
    const under = (event) => event.target.closest?.("[data-hold]") ?? null;
    addEventListener("pointerover", (event) => {
      // A pointer that only rests where it clicked should see the buttons follow from that click.
      const element = under(event);
      hold(element?.dataset.hold === "buttons" && element !== holder ? null : element);
    });
    addEventListener("pointermove", (event) => hold(under(event)));
    addEventListener("pointerout", (event) => event.relatedTarget || hold(null));
    setInterval(() => document.hidden || report(), 1000);
    report();
    schedule();
  });
})();
